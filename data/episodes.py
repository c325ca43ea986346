"""Episodes as a tf.data pipeline: row numbers are sampled first, and rows gathered last."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from metashot.data.labelled import LabelledSet
from metashot.data.protocol import OUTLIER, Protocol
from metashot.data.sampling import TaskSampler
from metashot.data.task_files import ListedTask
from metashot.data.tasks import TaskShape

_ROWS_DRAWN_AT_ONCE = 200_000  # a draw takes the same few milliseconds for one task as for a thousand


class Episodes(NamedTuple):
    """A batch of tasks."""

    support: tf.Tensor  # [B,S,…]
    support_labels: tf.Tensor  # [B,S]
    query: tf.Tensor  # [B,Q,…]
    query_labels: tf.Tensor  # [B,Q]
    key: tf.Tensor  # [B,2], for each task's dropout masks and noise

    def as_tensors(self) -> "Episodes":
        return Episodes(*map(tf.constant, self))


def labels_of(tasks: int, way: int, per_class: int) -> tf.Tensor:
    return tf.constant(np.tile(np.repeat(np.arange(way), per_class), (tasks, 1)), tf.int32)


def turn_in_place(images: np.ndarray, turns: np.ndarray) -> None:
    """Turns each image by its number of quarter-turns."""
    for turn in (1, 2, 3):
        images[turns == turn] = np.rot90(images[turns == turn], turn, axes=(1, 2))


class EpisodeBatch(NamedTuple):
    """A batch of B tasks, each with N classes, S support rows and Q queries. Labels go from 0 to N - 1."""

    support: tf.Tensor  # [B,S,…]
    support_labels: tf.Tensor  # [B,S]
    query: tf.Tensor  # [B,Q,…]
    query_labels: tf.Tensor  # [B,Q]; -1 for an outlier
    key: tf.Tensor  # [B,2], for each task's dropout masks and noise
    classes: tf.Tensor  # [B,N], each label's place among the split's classes
    class_names: tf.Tensor  # [B,N]
    support_rows: tf.Tensor  # [B,S], row numbers in the data set
    query_rows: tf.Tensor  # [B,Q]

    @property
    def episodes(self) -> Episodes:
        """What a method is given."""
        return Episodes(self.support, self.support_labels, self.query, self.query_labels, self.key)


class EpisodeSource:
    def __init__(
        self,
        pools: Sequence[LabelledSet],
        shape: TaskShape,
        seed: int,
        split: str,
        period: int = 0,
        protocol: Protocol = Protocol(),  # noqa: B008
    ) -> None:
        self.shape, self.protocol, self.row_shape, self._pools = shape, protocol, pools[0].rows.shape[1:], pools
        self.drawn_shape = protocol.drawn_shape(shape, min(int(pool.counts.min()) for pool in pools))
        self._sample = TaskSampler(pools, self.drawn_shape, seed, split, period)

    def batches(self, batch_size: int, count: int, first: int = 0, part: int = 0, parts: int = 1) -> tf.data.Dataset:
        """Streams batches `first` to `count - 1`, or one of `parts` parts of each.

        Batch i starts at task i · batch_size.
        """
        tasks = batch_size // parts
        return self._each(first, count, lambda i: self._batch(i * batch_size + part * tasks, tasks).episodes)

    def described_batches(self, batch_size: int, count: int) -> tf.data.Dataset:
        return self._each(0, count, lambda index: self._batch(index * batch_size, batch_size))

    def _draws(self, batch_size: int, count: int) -> Iterator[list[np.ndarray]]:
        """Yields the parts of each batch's `Draw`."""
        way, shot, query = self.drawn_shape
        at_once = batch_size * max(1, _ROWS_DRAWN_AT_ONCE // (batch_size * way * (shot + query)))
        for first in range(0, count * batch_size, at_once):
            with tf.device("/CPU:0"):
                numbers = tf.range(first, min(first + at_once, count * batch_size), dtype=tf.int64)
                parts = [part.numpy() for part in self._sample(numbers)]
            for start in range(0, len(numbers), batch_size):
                yield [part[start : start + batch_size] for part in parts]

    def arrays(self, batch_size: int, count: int) -> Iterator[EpisodeBatch]:
        """Yields `described_batches` in NumPy, with no pipeline to trace and no class names."""
        way, no_names = self.shape.way, np.zeros((batch_size, 0))
        for pool, rows, turns, key, classes in self._draws(batch_size, count):
            support, labels, support_rows, query, query_labels, query_rows = self._gather(pool, rows, turns, key)
            yield EpisodeBatch(
                support, labels, query, query_labels, key, classes[:, :way], no_names, support_rows, query_rows
            )

    def listed(self, count: int) -> Iterator[ListedTask]:
        """Yields the first tasks of its one labelled set, without their pixels or features."""
        (pool,), (way, shot, _) = self._pools, self.shape
        places = np.zeros(pool.order.max() + 1, int)
        places[pool.order] = np.arange(len(pool.order))
        for _, (rows,), (turns,), (key,), (classes,) in self._draws(1, count):
            counts = self.protocol.counts(self.shape, self.drawn_shape.query, key)
            query = [places[rows[label, shot : shot + counts[label]]] for label in range(way)]
            yield ListedTask(classes, list(places[rows[:, :shot]]), query, turns if pool.quarter_turns else 0 * turns)

    @staticmethod
    def _each(first: int, count: int, make: Callable[[tf.Tensor], object]) -> tf.data.Dataset:
        unconverted = tf.autograph.experimental.do_not_convert(make)  # converting would add seconds to every start
        return tf.data.Dataset.range(first, count).map(unconverted).prefetch(1)

    def _batch(self, first: tf.Tensor, tasks: int) -> EpisodeBatch:
        draw, (way, shot, query) = self._sample(first + tf.range(tasks, dtype=tf.int64)), self.shape
        counts = (way * shot, (way + self.protocol.outliers) * query)
        kinds, parts = (self._pools[0].dtype, np.int32, np.int64), [draw.pool, draw.rows, draw.turns, draw.key]
        made = tf.numpy_function(self._gather, parts, 2 * kinds, stateful=False)
        shapes = [(tasks, count, *rest) for count in counts for rest in (self.row_shape, (), ())]
        support, _, support_rows, queries, labels, query_rows = map(tf.ensure_shape, made, shapes)
        names = [name.encode(errors="backslashreplace") for pool in self._pools for name in pool.classes]
        classes = draw.classes[:, :way]
        halves = support, labels_of(tasks, way, shot), queries, labels
        return EpisodeBatch(*halves, draw.key, classes, tf.gather(names, classes), support_rows, query_rows)

    def _gather(self, pool: np.ndarray, numbers: np.ndarray, turns: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
        """Returns the rows, labels and row numbers of the support, then of the queries.

        NumPy reads the rows where they lie; a tensor would be a second copy of the data set.
        """
        (way, shot, _), most, halves = self.shape, self.drawn_shape.query, []
        counts = np.array([self.protocol.counts(self.shape, most, key) for key in keys])
        for drawn, wanted in (
            (numbers[:, :way, :shot], np.full((len(keys), way), shot)),
            (numbers[..., shot:], counts),
        ):
            is_wanted = np.arange(drawn.shape[2]) < wanted[..., None]
            chosen, labels = (part.reshape(len(keys), -1) for part in (drawn[is_wanted], is_wanted.nonzero()[1]))
            rows = np.empty((*chosen.shape, *self.row_shape), self._pools[0].rows.dtype)
            for task, own in enumerate(rows):
                source = self._pools[pool[task]]
                source.rows.take(chosen[task], axis=0, out=own, mode="clip")  # "raise" would copy twice
                if source.quarter_turns:
                    turn_in_place(own, turns[task][labels[task]])
            rows = rows.astype(self._pools[0].dtype, copy=False)
            halves += [rows, np.where(labels < way, labels, OUTLIER).astype(np.int32), chosen]
        return halves
