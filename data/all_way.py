"""All-way, k-shot tasks, as in CoOp (Zhou et al., 2022): K train rows of every class, and a whole part to score."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metashot.data.labelled import Dataset, LabelledSet, joined, with_namesakes_merged
from metashot.data.task_files import ListedTask
from metashot.utils.errors import DataError, some_of
from metashot.utils.flags import Flag

_ROWS_KEPT_WHOLE = 6_400  # a train part of this size is embedded whole, so that other shots find it in the cache
_MOST_HELD_OUT = 16  # rows of a class, to validate on where there is no val part


class Draws(NamedTuple):
    parts: list[LabelledSet]  # whose rows the tasks take, once they are put `together`
    tasks: list[ListedTask]


def together(parts: list[LabelledSet]) -> LabelledSet:
    """Joins sets of the same classes. Within a class, the rows keep the order of their sets."""
    first, *others = parts
    if not others:
        return first
    if any(part.rows is not first.rows for part in others):
        return with_namesakes_merged(joined(parts, parts[-1].source))
    shared = replace(
        parts[-1],
        classes=tuple(name for part in parts for name in part.classes),
        counts=np.concatenate([part.counts for part in parts]),
        order=np.concatenate([part.order for part in parts]),
        known_digests=(),
        with_copies=None,
    )
    return with_namesakes_merged(shared)


def _check(train: LabelledSet, asked: LabelledSet, shot: int) -> None:
    if lacking := sorted(set(asked.classes) - set(train.classes)):
        raise DataError(
            f"{Flag('all_way')} needs train rows of every class, and {asked.source} has others: {some_of(lacking)}. "
            f"For a data set whose splits have classes of their own, leave {Flag('all_way')} out."
        )
    if few := [f"{name} ({rows})" for name, rows in zip(train.classes, train.counts, strict=True) if rows < shot]:
        raise DataError(
            f"These classes of {train.source} have under {shot} rows: {some_of(few)}. Lower {Flag('shot')}."
        )


def _shuffled(train: LabelledSet, seed: int, number: int, most: int) -> list[np.ndarray]:
    """Draws places in each class. A draw of fewer shots is a part of the same draw of more."""
    random = np.random.RandomState([seed, number])
    starts = np.cumsum(train.counts) - train.counts
    return [start + random.permutation(rows)[:most] for start, rows in zip(starts, train.counts, strict=True)]


def all_way_draws(dataset: Dataset, split: str, shot: int, seed: int, count: int) -> Draws:
    """Draws the tasks. Where there is no val part, train rows that are not in a task's support take its place."""
    train = dataset.splits.get("train")
    is_held_out = split == "val" and split not in dataset.splits
    asked = train if is_held_out else dataset.splits.get(split)
    if not train or not asked:
        raise DataError(
            f"{Flag('all_way')} needs a train and a {split} part with the same classes. Put them in two folders of "
            "those names, or give a list or features with a split column."
        )
    _check(train, asked, shot + is_held_out)
    drawn = [_shuffled(train, seed, number, shot + _MOST_HELD_OUT * is_held_out) for number in range(count)]
    is_kept = np.full(len(train.order), len(train.order) <= _ROWS_KEPT_WHOLE)
    is_kept[np.concatenate([places for draw in drawn for places in draw])] = True
    kept = train if is_kept.all() else train.subset(is_kept)
    parts = [kept] if is_held_out else [kept, asked]

    pool = together(parts)
    starts = dict(zip(pool.classes, np.cumsum(pool.counts) - pool.counts, strict=True))
    first_kept = np.cumsum(kept.counts) - kept.counts
    among_kept = np.cumsum(is_kept) - 1
    asked_rows = dict(zip(asked.classes, asked.counts, strict=True))
    whole_part = [
        starts[name] + own + np.arange(asked_rows.get(name, 0))
        for name, own in zip(kept.classes, kept.counts, strict=True)
    ]
    numbers = {name: number for number, name in enumerate(pool.classes)}
    classes = np.array([numbers[name] for name in train.classes])
    tasks = []
    for draw in drawn:
        places = [
            starts[name] + among_kept[own] - first
            for name, own, first in zip(train.classes, draw, first_kept, strict=True)
        ]
        query = [own[shot:] for own in places] if is_held_out else whole_part
        tasks.append(ListedTask(classes, [own[:shot] for own in places], query, np.zeros(len(classes), int)))
    return Draws(parts, tasks)
