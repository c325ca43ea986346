"""Scores tasks that a file lists. They may differ in shape, so those of one shape go through together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from metashot.data.episodes import EpisodeBatch, turn_in_place
from metashot.data.labelled import LabelledSet
from metashot.data.protocol import Protocol
from metashot.data.task_files import ListedTask
from metashot.data.tasks import TaskShape
from metashot.heads.predictor import Predictor
from metashot.training.evaluator import WORTH_COMPILING, Evaluator, Scores
from metashot.training.plan import plan_for


class _Group:
    """Tasks of equal sizes, in the place of an `EpisodeSource`."""

    protocol = Protocol()

    def __init__(self, pool: LabelledSet, tasks: Sequence[ListedTask]) -> None:
        way, support, queries = tasks[0].sizes
        self.shape, self.row_shape = TaskShape(way, -(-support // way), -(-queries // way)), pool.rows.shape[1:]
        self._pool, self._tasks = pool, tasks

    def _half(self, places: Sequence[np.ndarray], turns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its rows, labels and row numbers."""
        labels = np.repeat(np.arange(len(places), dtype=np.int32), list(map(len, places)))
        numbers = self._pool.order[np.concatenate(places)]
        rows = self._pool.take(numbers)
        if len(self.row_shape) == 3:
            turn_in_place(rows, turns[labels])
        return rows, labels, numbers

    def task(self, number: int) -> EpisodeBatch:
        task = self._tasks[min(number, len(self._tasks) - 1)]  # the last batch is filled up, and cut after scoring
        support, support_labels, support_rows = self._half(task.support, task.turns)
        query, query_labels, query_rows = self._half(task.query, task.turns)
        key, no_names = np.array([number, 0], np.uint32), np.zeros(0)
        return EpisodeBatch(
            support, support_labels, query, query_labels, key, task.classes, no_names, support_rows, query_rows
        )

    def arrays(self, batch_size: int, count: int) -> Iterator[EpisodeBatch]:
        for first in range(0, batch_size * count, batch_size):
            tasks = [self.task(number) for number in range(first, first + batch_size)]
            yield EpisodeBatch(*map(np.stack, zip(*tasks, strict=True)))


class ListedEvaluator:
    """As an `Evaluator`, with one task to a batch, in the order of their file."""

    def __init__(self, predictor: Predictor, pool: LabelledSet, tasks: Sequence[ListedTask]) -> None:
        self._predictor, self._pool, self._tasks = predictor, pool, tasks
        self._numbers_by_sizes = defaultdict[tuple[int, int, int], list[int]](list)
        for number, task in enumerate(tasks):
            self._numbers_by_sizes[task.sizes].append(number)

    def _evaluator(self, numbers: Sequence[int]) -> Evaluator:
        group = _Group(self._pool, [self._tasks[number] for number in numbers])
        plan = plan_for(self._predictor, group.shape, group.row_shape)
        plan = replace(plan, jit_compile=plan.jit_compile and len(numbers) >= WORTH_COMPILING)
        return Evaluator(self._predictor, group, len(numbers), plan)

    def sees_other_queries(self) -> bool:
        most_queries = max(range(len(self._tasks)), key=lambda number: self._tasks[number].sizes[2])
        return self._tasks[most_queries].sizes[2] > 1 and self._evaluator([most_queries]).sees_other_queries()

    def batches(self) -> Iterator[tuple[Scores, EpisodeBatch]]:
        scored = {}
        for numbers in self._numbers_by_sizes.values():
            remaining = iter(numbers)
            for scores, _ in self._evaluator(numbers).batches():
                for place in range(len(scores.right)):
                    scored[next(remaining)] = Scores(*(part[place : place + 1] for part in scores))
        for number, task in enumerate(self._tasks):  # its rows are gathered again, so that none wait in memory
            yield scored[number], EpisodeBatch(*(part[None] for part in _Group(self._pool, [task]).task(0)))
