"""Harder tasks: uneven numbers of queries, and queries of classes that the support lacks."""

import threading
from typing import NamedTuple

import numpy as np

from metashot.data.tasks import TaskShape

OUTLIER = -1  # the label of a query of none of the task's classes
_OF_THREAD = threading.local()


def _seeded(key: np.ndarray) -> np.random.RandomState:
    """Seeds this thread's generator anew, which is ten times as quick as making one."""
    if not hasattr(_OF_THREAD, "random"):
        _OF_THREAD.random = np.random.RandomState()
    _OF_THREAD.random.seed(key)
    return _OF_THREAD.random


class Protocol(NamedTuple):
    """A task keeps its classes and its support under any protocol."""

    imbalance: float | None = None  # α of the Dirichlet distribution of the classes' shares of the queries
    outliers: int = 0  # further classes, which give queries only

    def drawn_shape(self, shape: TaskShape, smallest_class: int) -> TaskShape:
        """Gives a shape with enough rows of each class for the most that it may need."""
        way, shot, query = shape
        most = max(query, min(way * query, smallest_class - shot)) if self.imbalance else query
        return TaskShape(way + self.outliers, shot, most)

    def counts(self, shape: TaskShape, most: int, key: np.ndarray) -> np.ndarray:
        """Returns the queries of each class of the task whose key this is, the outliers' last."""
        way, _, query = shape
        counts = np.full(way + self.outliers, query)
        if self.imbalance:
            gammas = _seeded(key).standard_gamma(self.imbalance, way) + 1e-300
            wanted = way * query * gammas / gammas.sum()
            counts[:way] = np.minimum(wanted.astype(int), most)
            lacking = way * query - counts[:way].sum()
            while lacking:  # to whoever lacks most, and has a row left
                shortfall = np.where(counts[:way] < most, wanted - counts[:way], -np.inf)
                # No class can get a second query before all that lack more than it then does have one.
                order = np.argsort(-shortfall, kind="stable")
                served = order[shortfall[order] > shortfall[order[0]] - 1][:lacking]
                counts[served] += 1
                lacking -= len(served)
        return counts
