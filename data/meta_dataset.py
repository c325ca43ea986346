"""Tasks of varying way and shot, as in "Meta-Dataset" (Triantafillou et al., 2020), with its default configuration.

Classes are drawn uniformly. The authors draw ImageNet's and Omniglot's along their hierarchies.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np

from metashot.data.labelled import LabelledSet
from metashot.data.task_files import ListedTask
from metashot.utils.errors import DataError, some_of

_LEAST_WAY, _MOST_WAY = 5, 50
_MOST_QUERIES = 10  # a class
_MOST_SUPPORT, _MOST_FROM_A_CLASS = 500, 100
_MOST_WEIGHT = 2  # by which chance may raise or lower a class's share of the support


class Sizes(NamedTuple):
    classes: np.ndarray  # [N]
    shots: np.ndarray  # [N]
    queries: int  # of each class


def draw_sizes(class_sizes: np.ndarray, random: np.random.RandomState) -> Sizes:
    """Follows the three steps of the paper's section 3.2."""
    way = random.randint(_LEAST_WAY, min(_MOST_WAY, len(class_sizes)) + 1)
    classes = random.choice(len(class_sizes), way, replace=False)
    sizes = class_sizes[classes]
    queries = min(_MOST_QUERIES, int(sizes.min()) // 2)
    left = sizes - queries
    beta = random.uniform()
    support = min(_MOST_SUPPORT, np.floor(beta * np.minimum(left, _MOST_FROM_A_CLASS) + 1).sum())
    weights = sizes * np.exp(random.uniform(-math.log(_MOST_WEIGHT), math.log(_MOST_WEIGHT), way))
    shots = 1 + np.floor(weights / weights.sum() * (support - way)).astype(int)
    return Sizes(classes, np.minimum(shots, left), queries)


def meta_dataset_tasks(pool: LabelledSet, split: str, seed: int, count: int) -> list[ListedTask]:
    """Draws tasks, each of which depends only on the split, the seed and its number."""
    if len(pool.classes) < _LEAST_WAY:
        raise DataError(f"{pool.source} has {len(pool.classes)} classes, and Meta-Dataset's tasks need {_LEAST_WAY}.")
    if lone := [name for name, rows in zip(pool.classes, pool.counts, strict=True) if rows < 2]:
        raise DataError(f"These classes of {pool.source} have one row, and a task needs two: {some_of(lone)}.")
    starts = np.cumsum(pool.counts) - pool.counts
    tasks = []
    for number in range(count):
        random = np.random.RandomState([zlib.crc32(split.encode()), seed, number])  # its draws never change
        classes, shots, queries = draw_sizes(pool.counts, random)
        places = [
            starts[label] + random.permutation(pool.counts[label])[: queries + shot]
            for label, shot in zip(classes, shots, strict=True)
        ]
        support = [own[queries:] for own in places]
        tasks.append(ListedTask(classes, support, [own[:queries] for own in places], np.zeros(len(classes), int)))
    return tasks
