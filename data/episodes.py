"""Episodes as a tf.data pipeline: row numbers are sampled first, and rows gathered last."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .labelled import LabelledSet
from .sampling import TaskSampler, TaskShape


class Episodes(NamedTuple):
    """A batch of tasks."""

    support: tf.Tensor  # [B,S,…]
    support_labels: tf.Tensor  # [B,S]
    query: tf.Tensor  # [B,Q,…]
    query_labels: tf.Tensor  # [B,Q]
    key: tf.Tensor  # [B,2], for each task's dropout masks and noise


def labels_of(tasks: int, way: int, per_class: int) -> tf.Tensor:
    return tf.constant(np.tile(np.repeat(np.arange(way), per_class), (tasks, 1)), tf.int32)


class EpisodeSource:
    def __init__(self, pools: Sequence[LabelledSet], shape: TaskShape, seed: int, split: str, period: int = 0) -> None:
        self.shape = shape
        self._pools = pools
        self._sample = TaskSampler(pools, shape, seed, split, period)

    def batches(self, batch_size: int, count: int, first: int = 0, part: int = 0, parts: int = 1) -> tf.data.Dataset:
        """Batches `first` to `count - 1`, or one of `parts` parts of each. Batch i starts at task i · batch_size."""
        tasks = batch_size // parts

        @tf.autograph.experimental.do_not_convert  # converting would add seconds to every start
        def batch(index: tf.Tensor) -> Episodes:
            draw = self._sample(index * batch_size + part * tasks + tf.range(tasks, dtype=tf.int64))
            shot = self.shape.shot
            return Episodes(
                *self._gather(draw.pool, draw.rows[:, :, :shot], draw.turns),
                *self._gather(draw.pool, draw.rows[:, :, shot:], draw.turns),
                draw.key,
            )

        return tf.data.Dataset.range(first, count).map(batch).prefetch(1)

    def _gather(self, pool: tf.Tensor, numbers: tf.Tensor, turns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tasks, way, per_class = numbers.shape
        stored = self._pools[0].rows
        shape = (tasks, way * per_class, *stored.shape[1:])

        # NumPy reads the rows where they lie; a tensor would be a second copy of the data set.
        def take(pool: np.ndarray, numbers: np.ndarray, turns: np.ndarray) -> np.ndarray:
            rows = np.empty((*numbers.shape, *stored.shape[1:]), stored.dtype)
            for task in range(tasks):
                source = self._pools[pool[task]]
                source.rows.take(numbers[task], axis=0, out=rows[task], mode="clip")  # "raise" would copy twice
                if source.quarter_turns:
                    for images, turn in zip(rows[task], turns[task], strict=True):
                        images[:] = np.rot90(images, turn, axes=(1, 2))
            return rows.reshape(shape)

        rows = tf.ensure_shape(tf.numpy_function(take, [pool, numbers, turns], stored.dtype, stateful=False), shape)
        return rows, labels_of(tasks, way, per_class)
