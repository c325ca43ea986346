"""Harder tasks: uneven numbers of queries, and queries of classes that the support lacks."""

from typing import NamedTuple

import numpy as np

from metashot.data.tasks import TaskShape

OUTLIER = -1  # the label of a query of none of the task's classes


class Protocol(NamedTuple):
    """A task keeps its classes and its support under any protocol."""

    imbalance: float | None = None  # α of the Dirichlet distribution of the classes' shares of the queries
    outliers: int = 0  # further classes, which give queries only

    def drawn_shape(self, shape: TaskShape, smallest_class: int) -> TaskShape:
        """Enough rows of each class for the most that it may need."""
        way, shot, query = shape
        most = max(query, min(way * query, smallest_class - shot)) if self.imbalance else query
        return TaskShape(way + self.outliers, shot, most)

    def counts(self, shape: TaskShape, most: int, key: np.ndarray) -> np.ndarray:
        """The queries of each class of the task whose key this is, the outliers' last."""
        way, _, query = shape
        counts = np.full(way + self.outliers, query)
        if self.imbalance:
            gammas = np.random.RandomState(key).standard_gamma(self.imbalance, way) + 1e-300
            wanted = way * query * gammas / gammas.sum()
            counts[:way] = np.minimum(wanted.astype(int), most)
            for _ in range(way * query - counts[:way].sum()):  # to whoever lacks most, and has a row left
                counts[np.argmax(np.where(counts[:way] < most, wanted - counts[:way], -np.inf))] += 1
        return counts
