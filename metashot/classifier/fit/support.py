"""The labelled photos that a classifier is fitted on."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from metashot.classifier.fit.model import Model
from metashot.classifier.fit.reading import PREVIEW_SIDE, Photo, read_photos
from metashot.classifier.photos.bursts import with_bursts
from metashot.classifier.photos.duplicates import are_copies, find_copies
from metashot.classifier.photos.listings import UNKNOWN, check_two_classes, classes_of
from metashot.data.lists.list_files import ListFile
from metashot.data.lists.photo_folders import Listing
from metashot.data.pixels.decoding import Picture
from metashot.utils.errors import DataError, some_of
from metashot.utils.files import place_digest


@dataclass(frozen=True, eq=False)
class Support:
    classes: list[Any]  # text, or a program's own numbers
    labels: np.ndarray  # each photo's place in `classes`
    names: list[str]
    digests: list[str]  # empty where an export has none
    rows: np.ndarray
    thumbnails: list[bytes]  # empty where an export has none
    places: list[str]  # digests of their paths
    copies: dict[int, int]  # for each copy or later photo of a burst, the earlier photo that it repeats
    confirmed: frozenset[int] = frozenset()  # photos whose label the user has given a second look
    classless: frozenset[str] = frozenset()  # digests of photos that the user has called none of the classes
    small_size: tuple[int, int] | None = None  # the width and height of most of its photos, if they are small
    altered_rows: np.ndarray | None = None  # of each photo as on another day, where a threshold may be wanted
    known_rows: np.ndarray | None = None  # of further photos, from where the classifier will work

    @cached_property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes]

    @cached_property
    def rulings(self) -> dict[str, str]:
        """The user's own word on a photo, by its digest."""
        labels = {self.digests[photo]: self.class_names[self.labels[photo]] for photo in self.confirmed}
        return dict.fromkeys(self.classless, UNKNOWN) | labels


class _Example(NamedTuple):
    label: Any
    name: str
    digest: str
    row: np.ndarray
    thumbnail: bytes
    place: str
    small_size: tuple[int, int] | None
    repeats: str | None = None  # the name of the photo that it was found to be a copy of
    is_confirmed: bool = False
    altered_row: np.ndarray | None = None


def _small_size(preview: bytes) -> tuple[int, int] | None:
    """Reads a small photo's size, which its preview keeps."""
    with Image.open(io.BytesIO(preview), formats=["JPEG"]) as image:
        return image.size if max(image.size) < PREVIEW_SIDE else None


def _read(model: Model, listing: Listing, alter: bool) -> list[_Example]:
    examples, unreadable = [], []
    for label, photo in zip(listing.labels, read_photos(model, listing.pictures), strict=True):
        if isinstance(photo, DataError):
            unreadable.append(photo)
        else:
            place, size = place_digest(photo.name), _small_size(photo.preview)
            examples.append(_Example(label, photo.name, photo.digest, photo.row, photo.thumbnail, place, size))
    if unreadable:
        raise DataError(f"Cannot read these support photos: {some_of(unreadable)}. Replace or remove them.")
    if not all(np.isfinite(example.row).all() for example in examples):
        raise DataError(f"{model.backbone} gives NaN or infinite features. Use another backbone.")
    if not (alter and model.embeds):
        return examples
    altered = read_photos(model, listing.pictures, alter=True)
    return [example._replace(altered_row=_row_of(photo)) for example, photo in zip(examples, altered, strict=True)]


def _row_of(photo: Photo | DataError) -> np.ndarray:
    if isinstance(photo, DataError):
        raise DataError(f"Cannot read {photo}. Replace or remove it.")
    return photo.row


def with_known(support: Support, model: Model, pictures: Sequence[Picture]) -> Support:
    """Adds photos that set the threshold of rejection. Copies of the support would be too familiar to count."""
    rows = {}
    for photo in read_photos(model, pictures):
        row = _row_of(photo)
        assert isinstance(photo, Photo)
        nearest = int(np.square(support.rows - row).reshape(len(support.rows), -1).sum(1).argmin())
        if not (np.array_equal(row, support.rows[nearest]) or are_copies(photo.thumbnail, support.thumbnails[nearest])):
            rows[row.tobytes()] = row
    return replace(support, known_rows=np.array(list(rows.values()), np.float32).reshape(-1, *support.rows.shape[1:]))


def _with_later(earlier: list[_Example], later: list[_Example], listed: ListFile | None) -> list[_Example]:
    """Adds photos.

    A later photo replaces one of the same content, and, unless a report ruled on it, one that lay at its path. A list
    confirms a photo by labelling it again, and a report's list confirms all of its own.
    """
    again = {key for example in later for key in (example.digest, example.place) if key}
    if listed and listed.holds_rulings:
        kept = [example for example in earlier if (example.digest or example.place) not in again]
    else:
        kept = [example for example in earlier if again.isdisjoint((example.digest, example.place))]
    if listed and not listed.holds_predictions:
        seen = {example.digest for example in earlier}
        later = [example._replace(is_confirmed=listed.holds_rulings or example.digest in seen) for example in later]
    return kept + later


def _examples_of(support: Support) -> list[_Example]:
    photos = range(len(support.labels))
    labels = [support.class_names[label] for label in support.labels]
    repeats = [support.names[support.copies[photo]] if photo in support.copies else None for photo in photos]
    stored = support.names, support.digests, support.rows, support.thumbnails, support.places
    examples = list(
        map(
            _Example,
            labels,
            *stored,
            repeat(support.small_size),
            repeats,
            (photo in support.confirmed for photo in photos),
            repeat(None) if support.altered_rows is None else support.altered_rows,
        )
    )
    return examples + [_Example(None, "", digest, np.zeros(0), b"", "", None) for digest in support.classless]


def read_support(
    model: Model, listings: Sequence[Listing], earlier: Support | None = None, alter: bool = False
) -> Support:
    """Reads the support; with `alter`, also each photo as on another day.

    Each listing adds to what came before it, and replaces the labels of the photos that it repeats.
    """
    examples = _examples_of(earlier) if earlier else []
    # As far as can be told before any is read, since later listings may repeat photos or empty a class.
    if earlier or len(listings) > 1:
        for listing in listings:
            model.check_size(len(classes_of([listing])), len(listing.labels))
    else:
        model.check_support(len(classes_of(listings)), len(listings[0].labels))
    for listing in listings:
        examples = _with_later(examples, _read(model, listing, alter), listing.listed)
    classless = frozenset(example.digest for example in examples if example.label is None)
    examples = [example for example in examples if example.label is not None]
    classes = sorted({example.label for example in examples})
    check_two_classes(classes)
    model.check_support(len(classes), len(examples))
    numbers = {label: number for number, label in enumerate(classes)}
    labels, names, digests, rows, thumbnails, places, sizes, repeats, _, altered = map(
        list, zip(*examples, strict=True)
    )
    numbered, stacked = np.array([numbers[label] for label in labels]), np.array(rows)
    photos = {name: photo for photo, name in enumerate(names)}
    copies = {photo: photos[name] for photo, name in enumerate(repeats) if name in photos} | find_copies(thumbnails)
    copies = with_bursts(copies, thumbnails, stacked, numbered)
    confirmed = frozenset(photo for photo, example in enumerate(examples) if example.is_confirmed)
    ((size, count),) = Counter(sizes).most_common(1)
    small_size = size if 2 * count > len(sizes) else None
    altered = [row for row in altered if row is not None]
    return Support(
        classes=classes,
        labels=numbered,
        names=names,
        digests=digests,
        rows=stacked,
        thumbnails=thumbnails,
        places=places,
        copies=copies,
        confirmed=confirmed,
        classless=classless,
        small_size=small_size,
        altered_rows=np.array(altered) if len(altered) == len(rows) else None,
        known_rows=earlier.known_rows if earlier else None,
    )
