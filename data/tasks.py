"""The shape of a task, and whether a labelled set can fill it."""

from typing import NamedTuple

from metashot.data.labelled import LabelledSet
from metashot.utils.errors import DataError, some_of


class TaskShape(NamedTuple):
    way: int
    shot: int
    query: int  # queries a class


def check_possible(pool: LabelledSet, shape: TaskShape) -> None:
    if len(pool.classes) < shape.way:
        raise DataError(
            f"{pool.source} has {len(pool.classes)} classes, too few for way={shape.way}. Lower way, or add classes."
        )
    needed = shape.shot + shape.query
    short = [f"{name} ({count})" for name, count in zip(pool.classes, pool.counts, strict=True) if count < needed]
    if short:
        raise DataError(
            f"shot={shape.shot} and query={shape.query} need {needed} rows a class, but {pool.source} has fewer in "
            f"{some_of(short)}. Lower shot or query, or add rows."
        )
