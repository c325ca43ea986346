"""Listens to the scoring, and keeps what the report needs: no more than a few numbers for each task."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from metashot.data.episodes import EpisodeBatch
from metashot.data.protocol import OUTLIER
from metashot.scoring.evaluator import Scores

_BINS, _HARDEST = 10, 3


class ScoredTask(NamedTuple):
    number: int
    accuracy: float
    task: EpisodeBatch  # with no batch axis
    predicted: np.ndarray


class Confusion(NamedTuple):
    true: int
    taken_for: int
    mistakes: int
    chances: int  # the true class's queries in the tasks that had both classes


class Reliability(NamedTuple):
    """For each bin of the confidence that has any queries."""

    queries: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def calibration_error(self) -> float:
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.queries))


class Diagnosis:
    """Queries of none of a task's classes are left out, as they are from the accuracy."""

    def __init__(self) -> None:
        self.hardest: list[ScoredTask] = []
        self._queries_by_class: list[dict[int, int]] = []  # of each task
        self._mistakes = Counter[tuple[int, int]]()
        self._bins = np.zeros((3, _BINS))

    def add(self, scores: Scores, batch: EpisodeBatch) -> None:
        confidences = 1 / np.exp(scores.logits - scores.logits.max(-1, keepdims=True)).sum(-1)  # the largest softmax
        for place, (classes, labels) in enumerate(zip(batch.classes, batch.query_labels, strict=True)):
            is_known = labels != OUTLIER
            true, taken = classes[labels[is_known]], classes[scores.predicted[place][is_known]]
            is_right = true == taken
            self._keep_if_hard(100 * float(is_right.mean()), scores, batch, place)
            self._mistakes.update(zip(true[~is_right].tolist(), taken[~is_right].tolist(), strict=True))
            counts = np.bincount(labels[is_known], minlength=len(classes))
            self._queries_by_class.append(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
            confidence = confidences[place][is_known]
            bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
            self._bins += [np.bincount(bins, weights, _BINS) for weights in (None, confidence, is_right)]

    def _keep_if_hard(self, accuracy: float, scores: Scores, batch: EpisodeBatch, place: int) -> None:
        if len(self.hardest) == _HARDEST and accuracy >= self.hardest[-1].accuracy:
            return
        task = EpisodeBatch(*(part[place].copy() for part in batch))
        scored = ScoredTask(len(self._queries_by_class), accuracy, task, scores.predicted[place])
        self.hardest = sorted([*self.hardest, scored], key=lambda one: one.accuracy)[:_HARDEST]

    def confusions(self, most: int) -> list[Confusion]:
        """Returns the commonest mistakes."""
        return [
            Confusion(true, taken, count, sum(task.get(true, 0) for task in self._queries_by_class if taken in task))
            for (true, taken), count in self._mistakes.most_common(most)
        ]

    def reliability(self) -> Reliability:
        queries, confidence, right = self._bins[:, self._bins[0] > 0]
        return Reliability(queries, 100 * confidence / queries, 100 * right / queries)
