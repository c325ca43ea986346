"""The labelled photos that a classifier is fitted on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from metashot.classifier.fit.model import Model
from metashot.classifier.photos.folders import Listing
from metashot.classifier.photos.reading import read_photos
from metashot.classifier.photos.sources import check_two_classes, classes_of
from metashot.utils.errors import DataError, some_of


@dataclass(frozen=True, eq=False)
class Support:
    classes: list[Any]  # text, or a program's own numbers
    labels: np.ndarray  # each photo's place in `classes`
    names: list[str]
    digests: list[str]  # empty where an export has none
    rows: np.ndarray
    thumbnails: list[bytes]

    @cached_property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes]


class _Example(NamedTuple):
    label: Any
    name: str
    digest: str
    row: np.ndarray
    thumbnail: bytes


def _read(model: Model, listing: Listing) -> list[_Example]:
    examples, unreadable = [], []
    for label, photo in zip(listing.labels, read_photos(model, listing.pictures), strict=True):
        if isinstance(photo, DataError):
            unreadable.append(photo)
        else:
            examples.append(_Example(label, photo.name, photo.digest, photo.row, photo.thumbnail))
    if unreadable:
        raise DataError(f"Cannot read these support photos: {some_of(unreadable)}. Replace or remove them.")
    if not all(np.isfinite(example.row).all() for example in examples):
        raise DataError(f"{model.backbone} gives NaN or infinite features. Use another backbone.")
    return examples


def _with_later(earlier: list[_Example], later: list[_Example]) -> list[_Example]:
    """A photo is known by its content; or by its path, in an export from before there were digests."""
    again = {key for example in later for key in (example.digest, os.path.realpath(example.name))}
    kept = [example for example in earlier if (example.digest or os.path.realpath(example.name)) not in again]
    return kept + [example for example in later if example.label is not None]


def read_support(model: Model, listings: Sequence[Listing], earlier: Support | None = None) -> Support:
    """Each listing adds to what came before it, and replaces the labels of the photos that it repeats."""
    examples = []
    if earlier:
        labels = [earlier.class_names[label] for label in earlier.labels]
        examples = list(map(_Example, labels, earlier.names, earlier.digests, earlier.rows, earlier.thumbnails))
    # As far as can be told before any is read, since later listings may repeat photos or empty a class.
    if earlier or len(listings) > 1:
        for listing in listings:
            model.check_size(len(classes_of([listing])), len(listing.labels))
    else:
        model.check_support(len(classes_of(listings)), len(listings[0].labels))
    for listing in listings:
        examples = _with_later(examples, _read(model, listing))
    classes = sorted({example.label for example in examples})
    check_two_classes(classes)
    model.check_support(len(classes), len(examples))
    numbers = {label: number for number, label in enumerate(classes)}
    labels, names, digests, rows, thumbnails = map(list, zip(*examples, strict=True))
    return Support(classes, np.array([numbers[label] for label in labels]), names, digests, np.array(rows), thumbnails)
