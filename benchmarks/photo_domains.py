"""The groceries, satellite tiles and CIFAR-FS photos that the benchmarks of `predict` share, and draws from them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import flags

from metashot.classifier.fit.fitted import Fitted, fit
from metashot.classifier.fit.model import Model
from metashot.classifier.fit.reading import Photo, read_photos
from metashot.classifier.fit.support import Support
from metashot.classifier.photos.bursts import with_bursts
from metashot.classifier.photos.duplicates import find_copies
from metashot.data.lists.photo_folders import labelled_photos
from metashot.data.pixels.decoding import Picture

DATA = flags.DEFINE_string("data_dir", None, "It holds grocery, eurosat and cifar-fs.", required=True)
DRAWS = flags.DEFINE_integer("draws", 10, "Support sets in each domain.")
SHOTS = 5
# The folder that the support is drawn from, the photos used of each class, and the queries' folder if it is another.
# No photo of val is a query in test.
DOMAINS: dict[str, dict[str, tuple[str, slice, str | None]]] = {
    "val": {
        "groceries": ("grocery/train", slice(10), None),
        "EuroSAT": ("eurosat", slice(15), None),
        "CIFAR-FS": ("cifar-fs/val", slice(12), None),
    },
    "test": {
        "groceries": ("grocery/train", slice(10), "grocery/test"),
        "EuroSAT": ("eurosat", slice(15, 40), None),
        "CIFAR-FS": ("cifar-fs/test", slice(15), None),
    },
}
Classes = list[list[Photo]]


def paths_by_class(folder: str, used: slice) -> list[list[Path]]:
    listing, classes = labelled_photos(Path(DATA.value, folder), leaves=True), defaultdict[str, list[Path]](list)
    for picture, label in zip(listing.pictures, listing.labels, strict=True):
        classes[label].append(Path(picture.name))
    return [classes[name][used] for name in sorted(classes)]


def read(model: Model, classes: list[list[Path]], alter: bool = False) -> Classes:
    photos = (read_photos(model, [Picture(str(path), path) for path in paths], alter) for paths in classes)
    return [[photo for photo in own if isinstance(photo, Photo)] for own in photos]


def rows_of(classes: Classes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes' rows, and their labels."""
    labels = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    return np.array([photo.row for photos in classes for photo in photos]), labels


def draws(pool: Classes, queries: Classes | None, shots: int = SHOTS) -> Iterator[tuple[Classes, Classes]]:
    """Yields a support and its queries: those that are given, or else the rest of the pool."""
    for seed in range(DRAWS.value):
        random = np.random.RandomState(seed)
        chosen = [random.permutation(len(photos))[:shots] for photos in pool]
        support = [[p for n, p in enumerate(photos) if n in ours] for photos, ours in zip(pool, chosen, strict=True)]
        rest = [[p for n, p in enumerate(photos) if n not in ours] for photos, ours in zip(pool, chosen, strict=True)]
        yield support, queries or rest


def fitted_on(model: Model, classes: Classes, method: str | None = None) -> Fitted:
    names, digests, _, thumbnails, _ = map(list, zip(*(photo for photos in classes for photo in photos), strict=True))
    rows, labels = rows_of(classes)
    numbers = list(range(len(classes)))
    copies = with_bursts(find_copies(thumbnails), thumbnails, rows, labels)
    return fit(model, Support(numbers, labels, names, digests, rows, thumbnails, names, copies), method)
