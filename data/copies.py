"""Rows that a data set holds twice: within a class, or in two splits."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from metashot.data.caveats import Caveat, Kind
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.leaks import FEW
from metashot.utils.console import note
from metashot.utils.errors import DataError

_MOST_OF_A_CLASS = 0.2  # a class with a larger share of its rows in another split is that split's class too
_PAIRS_SHOWN = 3


def _repeated(digests: np.ndarray) -> np.ndarray:
    """Finds the digests that occur more than once.

    One sort is several times quicker than `np.unique` or `np.isin` on them all.
    """
    ordered = np.sort(digests)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def _each_once(split: LabelledSet) -> LabelledSet:
    if not len(_repeated(split.digests)):
        return split
    _, first = np.unique(np.stack([split.labels.astype(np.uint64), split.digests], 1), axis=0, return_index=True)
    if len(first) == len(split.order):
        return split
    copies = len(split.order) - len(first)
    note(f"{copies:,} rows of {split.source} repeat another of their class, and each counts once")
    return replace(split.subset(np.isin(np.arange(len(split.order)), first)), with_copies=split)


def counted_once(dataset: Dataset) -> Dataset:
    """Drops rows that repeat another of their class.

    A copy could be drawn as the query of its own original. A whole benchmark keeps its tasks, copies and all.
    """
    if dataset.is_whole_benchmark or dataset.recipe:
        return dataset
    return replace(dataset, splits={name: _each_once(split) for name, split in dataset.splits.items()})


def _pairs(first: LabelledSet, second: LabelledSet, is_shared: np.ndarray) -> str:
    shown = np.flatnonzero(is_shared)[:: max(1, is_shared.sum() // _PAIRS_SHOWN)][:_PAIRS_SHOWN]
    originals = np.array([np.argmax(first.digests == digest) for digest in second.digests[shown]])
    ones, others = first.names_of_rows(first.order[originals]), second.names_of_rows(second.order[shown])
    return "; ".join(f"{one} and {other}" for one, other in zip(ones, others, strict=True))


def _has_a_copied_class(split: LabelledSet, is_shared: np.ndarray) -> bool:
    copied = np.bincount(split.labels[is_shared], minlength=len(split.classes))
    return bool(np.any((copied > 1) & (copied > _MOST_OF_A_CLASS * split.counts)))


def with_splits_checked(dataset: Dataset, refuse: bool) -> Dataset:
    """Looks for rows that lie in two splits.

    Rows in two splits get a note if they are few, and else a caveat. A copied class is refused, if `refuse`.
    """
    caveats = list(dataset.caveats)
    for (first_name, first), (name, second) in combinations(dataset.splits.items(), 2):
        repeated = _repeated(np.concatenate([first.digests, second.digests]))
        is_original = np.isin(first.digests, repeated)
        is_shared = np.isin(second.digests, first.digests[is_original])
        if dataset.recipe or not is_shared.any():
            continue
        is_original = np.isin(first.digests, second.digests[is_shared])
        found = f"the {first_name} split also has {is_shared.sum():,} of the {name} split's rows"
        if refuse and (_has_a_copied_class(second, is_shared) or _has_a_copied_class(first, is_original)):
            raise DataError(
                f"{found}, under other class names, such as {_pairs(first, second, is_shared)}. "
                "Keep each class in one split only."
            )
        if is_shared.mean() < FEW:
            note(f"{found}, which is too few to move a figure")
        else:
            caveats.append(Caveat(Kind.LEAK, f"leak: {found}"))
    return replace(dataset, caveats=caveats)
