"""Which rows make up a task: a pure function of (seed, split, task number).

Stored results are paired by task number, so these draws must never change.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from metashot.data.labelled import LabelledSet
from metashot.data.tasks import TaskShape, check_possible


class Draw(NamedTuple):
    pool: tf.Tensor  # [B], which labelled set each task comes from
    rows: tf.Tensor  # [B,N,K+L], row numbers in that set
    turns: tf.Tensor  # [B,N], quarter-turns of each class, for the sets that use them
    key: tf.Tensor  # [B,2], for the task's dropout masks and noise
    classes: tf.Tensor  # [B,N], numbered through all sets


def _split_mix(state: tf.Tensor, index: tf.Tensor | int) -> tf.Tensor:
    """Computes output `index` of the SplitMix64 generator (Steele, Lea and Flood, 2014) that starts at `state`."""
    bits = state + tf.cast(index + 1, tf.uint64) * tf.constant(0x9E3779B97F4A7C15, tf.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint64)
    return bits ^ tf.bitwise.right_shift(bits, 31)


def _below(bits: tf.Tensor, limit: tf.Tensor | int) -> tf.Tensor:
    return tf.cast(tf.bitwise.right_shift(bits, 1), tf.int64) % limit


def _choose(state: tf.Tensor, population: tf.Tensor, count: int) -> tf.Tensor:
    """Draws `count` distinct numbers below `population`, in random order, on a new last axis.

    Pick i is a rank among the numbers not yet taken, so the cost does not grow with the population.
    """
    position = tf.range(count, dtype=tf.int64)
    picks = _below(_split_mix(state[..., None], position), population[..., None] - position)

    def skip_taken(earlier: tf.Tensor, picks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        taken = tf.gather(picks, earlier, axis=-1)[..., None]
        return earlier - 1, picks + tf.cast((position > earlier) & (picks >= taken), tf.int64)

    return tf.while_loop(lambda earlier, _: earlier >= 0, skip_taken, (tf.constant(count - 2, tf.int64), picks))[1]


class TaskSampler:
    """Each task comes wholly from one of `pools`, chosen in proportion to their class counts.

    With a `period`, tasks repeat after that many; their keys do not.
    """

    def __init__(self, pools: Sequence[LabelledSet], shape: TaskShape, seed: int, split: str, period: int = 0) -> None:
        for pool in pools:
            check_possible(pool, shape)
        self.shape, self._period = shape, period
        self._state = _split_mix(tf.constant(zlib.crc32(split.encode()) << 32 | seed, tf.uint64), 0)
        # Classes and rows are numbered through all pools.
        self._pool_sizes = np.array([len(pool.classes) for pool in pools], np.int64)
        self._class_sizes = np.concatenate([pool.counts for pool in pools]).astype(np.int64)
        self._order = tf.constant(np.concatenate([pool.order for pool in pools]), tf.int64)

    def __call__(self, task_numbers: tf.Tensor) -> Draw:
        task = _split_mix(self._state, task_numbers % self._period if self._period else task_numbers)
        pool_state, class_state, row_state, turn_state = (_split_mix(task, purpose) for purpose in (0, 1, 2, 4))
        key_state = _split_mix(_split_mix(self._state, task_numbers), 3)
        pool_sizes, class_sizes = self._pool_sizes, self._class_sizes

        pool_of_class = np.repeat(np.arange(len(pool_sizes)), pool_sizes)
        pool = tf.gather(pool_of_class, _below(pool_state, len(pool_of_class)))
        classes = _choose(class_state, tf.gather(pool_sizes, pool), self.shape.way)
        classes += tf.gather(pool_sizes.cumsum() - pool_sizes, pool)[:, None]

        row_states = _split_mix(row_state[:, None], tf.range(self.shape.way))
        places = _choose(row_states, tf.gather(class_sizes, classes), self.shape.shot + self.shape.query)
        places += tf.gather(class_sizes.cumsum() - class_sizes, classes)[..., None]

        turns = _below(_split_mix(turn_state[:, None], tf.range(self.shape.way)), 4)
        key = tf.cast(_below(_split_mix(key_state[:, None], tf.range(2)), 2**32), tf.uint32)
        return Draw(pool, tf.gather(self._order, places), turns, key, classes)
