"""Scores tasks that differ in size: padded to a few shapes if the predictor allows it, and else shape by shape."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.data.episodes import EpisodeBatch, Episodes, turn_in_place
from metashot.data.labelled import LabelledSet
from metashot.data.protocol import Protocol
from metashot.data.task_files import ListedTask
from metashot.data.tasks import TaskShape
from metashot.heads.base import LEFT_OUT
from metashot.heads.predictor import PADDING, Predictor
from metashot.scoring.evaluator import Evaluator, Scores

_GROUPS = 3  # each is padded to a shape of its own
_NUMBERS_WORTH_A_GRAPH = 200_000_000


def _gathered(pool: LabelledSet, task: ListedTask, number: int) -> EpisodeBatch:
    """Gathers one task's rows, with no batch axis."""

    def half(places: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels = np.repeat(np.arange(len(places), dtype=np.int32), list(map(len, places)))
        numbers = pool.order[np.concatenate(places)]
        rows = pool.take(numbers)
        if rows.ndim == 4:
            turn_in_place(rows, task.turns[labels])
        return rows, labels, numbers

    support, support_labels, support_rows = half(task.support)
    query, query_labels, query_rows = half(task.query)
    key = np.array([number, 0], np.uint32)
    no_names = np.zeros(0)
    return EpisodeBatch(
        support, support_labels, query, query_labels, key, task.classes, no_names, support_rows, query_rows
    )


def _stacked(parts: Sequence[np.ndarray], length: int, fill: int) -> np.ndarray:
    stacked = np.full((len(parts), length, *parts[0].shape[1:]), fill, parts[0].dtype)
    for place, part in zip(stacked, parts, strict=True):
        place[: len(part)] = part
    return stacked


class _Group:
    """Stands for an `EpisodeSource`, and pads its tasks to the size of the largest."""

    protocol = Protocol()

    def __init__(self, pool: LabelledSet, tasks: Sequence[ListedTask]) -> None:
        way, support, queries = np.max([task.sizes for task in tasks], 0).tolist()
        self.shape = TaskShape(way, -(-support // way), -(-queries // way))
        self.row_shape = pool.rows.shape[1:]
        self._lengths = EpisodeBatch(support, support, queries, queries, 2, way, 0, support, queries)
        self._pool = pool
        self._tasks = tasks

    def arrays(self, batch_size: int, count: int) -> Iterator[EpisodeBatch]:
        fills = EpisodeBatch(0, PADDING, 0, PADDING, 0, 0, 0, 0, 0)
        last = len(self._tasks) - 1  # it fills the last batch up, which is cut after scoring
        for first in range(0, batch_size * count, batch_size):
            numbers = range(first, first + batch_size)
            tasks = [_gathered(self._pool, self._tasks[min(number, last)], number) for number in numbers]
            yield EpisodeBatch(*map(_stacked, zip(*tasks, strict=True), self._lengths, fills))


class _Padded(Predictor):
    """Keeps padding from moving a support set's mean, and from winning a query."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.hints = predictor.hints
        self.jit_compile = predictor.jit_compile

    def largest_tensor_size(self, way: int, shot: int, query: int) -> int:
        return self._predictor.largest_tensor_size(way, shot, query)

    def support_of(self, batch: EpisodeBatch) -> np.ndarray:
        return self._predictor.support_of(batch)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        raise NotImplementedError("Padding needs the whole episode.")

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError("Padding needs the whole episode.")

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        labels = episodes.support_labels
        support = tf.cast(tf.reshape(episodes.support, [*labels.shape, -1]), tf.float32)
        is_padding = tf.cast(labels == PADDING, tf.float32)[..., None]
        mean = tf.reduce_sum(support, 1, keepdims=True) / tf.reduce_sum(1 - is_padding, 1, keepdims=True)
        logits = self._predictor.logits(episodes._replace(support=support + is_padding * mean), way)
        is_class = tf.range(way) <= tf.reduce_max(labels, 1)[:, None, None]
        return tf.where(is_class, logits, LEFT_OUT)


class ListedEvaluator:
    """Works as an `Evaluator` does, but gives one task to a batch, in the order of their list."""

    def __init__(self, predictor: Predictor, pool: LabelledSet, tasks: Sequence[ListedTask]) -> None:
        self._predictor = predictor
        self._pool = pool
        self._tasks = tasks
        self._sizes = np.array([task.sizes for task in tasks])

    def _evaluator(self, predictor: Predictor, numbers: Sequence[int]) -> Evaluator:
        return Evaluator(predictor, _Group(self._pool, [self._tasks[number] for number in numbers]), len(numbers))

    def sees_other_queries(self) -> bool:
        fullest = int(self._sizes[:, 2].argmax())
        if self._predictor.takes_padding or self._sizes[fullest, 2] == 1:
            return False
        return self._evaluator(self._predictor, [fullest]).sees_other_queries()

    def _scores(self, predictor: Predictor, numbers: Sequence[int]) -> Iterator[Scores]:
        """Yields those of each task, without its padding."""
        remaining = iter(numbers)
        for scores, _ in self._evaluator(predictor, numbers).batches():
            for place in range(len(scores.right)):
                way, _, queries = self._sizes[next(remaining)]
                own = Scores(*(part[place : place + 1] for part in scores))
                yield own._replace(predicted=own.predicted[:, :queries], logits=own.logits[:, :queries, :way])

    def _alike_in_size(self) -> list[np.ndarray]:
        """Divides the tasks' numbers into groups, where less padding saves more time than further graphs take."""
        ways, supports, queries = self._sizes.T
        padded_numbers = len(ways) * (supports.max() + queries.max()) * self._pool.rows[0].size
        is_compiled = len(ways) >= _GROUPS * self._predictor.hints.worth_compiling
        if not (is_compiled or padded_numbers > _NUMBERS_WORTH_A_GRAPH) or not np.ptp(self._sizes, 0).any():
            return [np.arange(len(ways))]
        return [np.sort(group) for group in np.array_split(np.lexsort((supports, ways)), _GROUPS) if len(group)]

    def _sources(self) -> dict[int, Iterator[Scores]]:
        """Says where each task's scores come next."""
        sources: dict[int, Iterator[Scores]] = {}
        if self._predictor.takes_padding:
            for group in self._alike_in_size():
                sources |= dict.fromkeys(group.tolist(), self._scores(_Padded(self._predictor), group.tolist()))
            return sources
        by_sizes = defaultdict[tuple[int, int, int], list[int]](list)
        for number, task in enumerate(self._tasks):
            by_sizes[task.sizes].append(number)
        for numbers in by_sizes.values():  # one after another, so that each graph is freed
            sources |= dict.fromkeys(numbers, iter(list(self._scores(self._predictor, numbers))))
        return sources

    def batches(self) -> Iterator[tuple[Scores, EpisodeBatch]]:
        sources = self._sources()
        for number, task in enumerate(self._tasks):  # its rows are gathered again, so that none wait in memory
            yield next(sources[number]), EpisodeBatch(*(part[None] for part in _gathered(self._pool, task, number)))
