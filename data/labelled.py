"""Labelled sets: what every file form becomes."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np
import xxhash

from metashot.data.caveats import Caveat, caveats_to_json
from metashot.data.names import composed
from metashot.utils.errors import DataError, some_of
from metashot.utils.flags import Change, Flag

if TYPE_CHECKING:
    from metashot.data.leaks import Seen
    from metashot.data.pixels.decoding import Picture, PixelFormat

SPLITS = ("train", "val", "test")
ALL = "all"  # as a split: every class, whatever its split is


class SplitRecord(TypedDict):
    classes: int
    rows: int
    fingerprint: str


class BackboneRecord(TypedDict):
    name: str
    image_size: int


class Provenance(TypedDict):
    """What a stored provenance must have."""

    name: str
    origin: str
    caveats: list[str]
    row_shape: list[int]
    splits: dict[str, SplitRecord]
    backbone: NotRequired[BackboneRecord]


@dataclass(frozen=True, eq=False)
class LabelledSet:
    """The rows of one split, and their classes by name."""

    rows: np.ndarray  # float32 or float16 features [n,d] or uint8 images [n,height,width,channels]
    classes: tuple[str, ...]
    counts: np.ndarray  # rows in each class
    order: np.ndarray  # row numbers, class after class; it spares a sorted copy of the rows
    source: str  # for messages
    quarter_turns: bool = False  # whether each class of each task is turned at random
    known_digests: tuple[str, ...] = ()  # a cache keeps them, to spare reading every row
    pictures: "Callable[[np.ndarray], Iterator[Picture]] | None" = None  # the sources of rows, by rising row number
    pixels: "PixelFormat | None" = None  # to which `pictures` were decoded, if they are the rows
    row_names: Sequence[str] = ()  # of features, by row number
    row_digests: np.ndarray | None = None  # of the images that the rows were made from, by row number
    has_names: bool = True  # otherwise its classes are only numbered
    with_copies: "LabelledSet | None" = None  # as it was read, if rows that repeat others have been taken out

    @classmethod
    def from_names(
        cls, rows: np.ndarray, class_names: Sequence[str], row_names: Sequence[str], source: str
    ) -> "LabelledSet":
        """Orders classes and rows by name, so that episodes do not depend on the order in a file."""
        classes = sorted(set(class_names))
        number = {name: index for index, name in enumerate(classes)}
        labels = np.array([number[name] for name in class_names], np.int64)
        by_name = np.array(sorted(range(len(rows)), key=lambda row: name_order(row_names[row])), np.int64)
        order = by_name[np.argsort(labels[by_name], kind="stable")]
        return cls(rows, tuple(classes), np.bincount(labels), order, source, row_names=row_names)

    @property
    def labels(self) -> np.ndarray:
        """The class number of each entry of `order`."""
        return np.repeat(np.arange(len(self.classes)), self.counts)

    @property
    def dtype(self) -> np.dtype:
        """The type of the rows that a model is given. Half-precision features stay so only in memory."""
        return np.dtype(np.float32) if self.rows.dtype == np.float16 else self.rows.dtype

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Returns a copy of these rows, as a model is given them."""
        return np.asarray(self.rows[numbers], self.dtype)

    def subset(self, kept: np.ndarray) -> "LabelledSet":
        """Returns the rows that a mask over `order` marks, and the classes that still have any."""
        numbers, counts = np.unique(self.labels[kept], return_counts=True)
        classes = tuple(self.classes[number] for number in numbers)
        return replace(self, classes=classes, counts=counts, order=self.order[kept], known_digests=(), with_copies=None)

    def spread(self, wanted: np.ndarray | int) -> np.ndarray:
        """Returns a mask over `order` that marks up to `wanted[c]` evenly spaced rows of class c."""
        return np.concatenate(
            [
                np.isin(np.arange(count), np.linspace(0, count, taken, endpoint=False).astype(int))
                for count, taken in zip(self.counts, np.minimum(wanted, self.counts), strict=True)
            ]
        )

    def mean_row(self) -> np.ndarray:
        total = sum(rows.sum(0, dtype=np.float64) for rows in self.rows_by_class())
        return np.asarray(total) / len(self.order)

    def rows_by_class(self) -> Iterator[np.ndarray]:
        for numbers in np.split(self.order, np.cumsum(self.counts)[:-1]):
            yield self.take(numbers)

    def names_of_rows(self, numbers: np.ndarray) -> list[str]:
        """Returns the file of each of these rows, as far as it is known."""
        if self.pictures:
            distinct = np.unique(numbers)
            names = dict(zip(distinct, (picture.name for picture in self.pictures(distinct)), strict=True))
            return [names[number] for number in numbers]
        return [self.row_names[number] if self.row_names else f"row {number}" for number in numbers]

    @cached_property
    def digests(self) -> np.ndarray:
        """One number for each entry of `order`, which is equal for copies."""
        if self.row_digests is not None:
            return self.row_digests[self.order]
        rows = np.ascontiguousarray(self.rows)
        return np.fromiter((xxhash.xxh3_64_intdigest(rows[number].data) for number in self.order), np.uint64)

    @cached_property
    def class_digests(self) -> tuple[str, ...]:
        # Features are hashed at every start, and SHA-256 takes longer than reading them.
        return self.known_digests or tuple(xxhash.xxh3_128_hexdigest(rows.data) for rows in self.rows_by_class())


def joined(sets: Sequence[LabelledSet], source: str) -> LabelledSet:
    """Joins the classes of several sets into one."""
    starts = np.cumsum([0, *(len(one.rows) for one in sets)])
    digests = [one.row_digests for one in sets if one.row_digests is not None]

    def pictures(rows: np.ndarray) -> "Iterator[Picture]":
        for one, start in zip(sets, starts, strict=False):
            yield from one.pictures(np.intersect1d(rows - start, one.order)) if one.pictures else ()

    return LabelledSet(
        np.concatenate([one.rows for one in sets]),
        tuple(name for one in sets for name in one.classes),
        np.concatenate([one.counts for one in sets]),
        np.concatenate([one.order + start for one, start in zip(sets, starts, strict=False)]),
        source,
        pictures=pictures if sets[0].pictures else None,
        pixels=sets[0].pixels,
        row_names=[name for one in sets for name in one.row_names],
        row_digests=np.concatenate(digests) if len(digests) == len(sets) else None,
        has_names=all(one.has_names for one in sets),
    )


def with_namesakes_merged(labelled: LabelledSet) -> LabelledSet:
    """Makes one class of all that have the same name."""
    classes, numbers = np.unique(labelled.classes, return_inverse=True)
    if len(classes) == len(labelled.classes):
        return labelled
    labels = numbers[labelled.labels]
    order = labelled.order[np.argsort(labels, kind="stable")]
    return replace(labelled, classes=tuple(classes.tolist()), counts=np.bincount(labels), order=order)


def name_order(name: str) -> tuple[int, str]:
    """Sorts shorter names first, so that 9 comes before 10, with or without leading zeros."""
    return len(name), name


@dataclass(frozen=True, eq=False)
class Dataset:
    """Splits that share no class, unless they are for all-way tasks, and where they came from."""

    name: str
    splits: dict[str, LabelledSet]
    origin: str
    caveats: list[Caveat] = field(default_factory=list)  # each way in which it is not the published benchmark
    recipe: str | None = None  # identifies generated data, whose pixels may vary with the font renderer
    lists_classes: bool = False  # for splits that no standard defines
    backbone: dict[str, Any] | None = None  # the provenance of what turned its images into features
    folder: Path | None = None  # of feature files, beside which their backbone may lie
    images: dict[str, str] | None = None  # of feature files: each split's fingerprint as images
    class_split: str | None = None  # of images: in words, how their classes were divided
    uses_split_seed: bool = False
    uses_columns: bool = False
    is_whole_benchmark: bool = False
    extractor_saw: "Seen | None" = None  # of feature files that say what made them
    shares_classes: bool = False  # for all-way tasks

    def __post_init__(self) -> None:
        for first, second in combinations(self.splits.values(), 2):
            if first.rows.shape[1:] != second.rows.shape[1:]:
                raise DataError(
                    f"{first.source} has rows of shape {first.rows.shape[1:]}, but {second.source} has "
                    f"{second.rows.shape[1:]}. Make all splits with the same extractor."
                )
            if self.shares_classes:
                continue
            if shared := set(map(composed, first.classes)) & set(map(composed, second.classes)):
                raise DataError(
                    f"{first.source} and {second.source} share classes: {some_of(sorted(shared))}. Keep each class in "
                    f"one split only, or divide the classes anew with {Change('class_split', 'random')}. "
                    f"To learn from some rows of every class and test on the others, evaluate with {Flag('all_way')}."
                )
            names = dict(zip(second.class_digests, second.classes, strict=True))
            pairs = zip(first.classes, first.class_digests, strict=True)
            if twins := [f"{name} and {names[content]}" for name, content in pairs if content in names]:
                raise DataError(
                    f"Classes of {first.source} and {second.source} have different names but equal contents: "
                    f"{some_of(twins)}. Remove one class of each pair."
                )

    @property
    def row_shape(self) -> tuple[int, ...]:
        return next(iter(self.splits.values())).rows.shape[1:]

    def split(self, name: str) -> LabelledSet:
        if name not in self.splits:
            cure = "" if ALL in self.splits else f"To test on all of them, give {Flag('split', 'all')}."
            raise DataError(
                f"There are no {name} classes here, only {some_of(split.source for split in self.splits.values())}. "
                f"Add a {name} split, or divide all the classes anew with {Change('class_split', 'random')}. {cure}"
            )
        return self.splits[name]

    def provenance(self) -> dict[str, Any]:
        """Returns what run folders and result files record. Equal fingerprints mean equal episodes."""

        def describe(split: LabelledSet) -> dict[str, Any]:
            content = (self.recipe, *split.classes) if self.recipe else split.class_digests
            fingerprint = hashlib.sha256("\n".join(content).encode()).hexdigest()[:16]
            names = {"class_names": list(split.classes)} if self.lists_classes else {}
            return {"classes": len(split.classes), "rows": len(split.order), "fingerprint": fingerprint, **names}

        return {
            "name": self.name,
            "origin": self.origin,
            **caveats_to_json(self.caveats),
            "row_shape": list(self.row_shape),
            "splits": {name: describe(split) for name, split in self.splits.items()},
            **({"backbone": self.backbone} if self.backbone else {}),
            **({"class_split": self.class_split} if self.class_split else {}),
            **({"images": self.images} if self.images else {}),
        }
