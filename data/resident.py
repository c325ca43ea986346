"""The episodes of `EpisodeSource` from rows that stay on the device, in operations that XLA compiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes, labels_of
from metashot.data.labelled import LabelledSet
from metashot.data.sampling import TaskSampler
from metashot.data.tasks import TaskShape

MOST_BYTES = 2 * 2**30  # holds tieredImageNet's features or miniImageNet's images, and leaves a small card room


def fits_on_a_device(pools: Sequence[LabelledSet]) -> bool:
    return sum(len(pool.order) * pool.take(pool.order[:1]).nbytes for pool in pools) <= MOST_BYTES


def _turned(images: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
    """Computes `np.rot90` of images [B,N,n,height,width,channels] by turns [B,N]."""
    turns = turns[:, :, None, None, None, None]
    images = tf.where(turns % 2 == 1, tf.transpose(tf.reverse(images, [4]), [0, 1, 2, 4, 3, 5]), images)
    return tf.where(turns >= 2, tf.reverse(images, [3, 4]), images)


class ResidentEpisodes:
    def __init__(self, pools: Sequence[LabelledSet], shape: TaskShape, seed: int, split: str, period: int = 0) -> None:
        self.shape, self._pools = shape, pools
        ends = np.cumsum([len(pool.order) for pool in pools])
        joined = [
            replace(pool, order=np.arange(end - len(pool.order), end)) for pool, end in zip(pools, ends, strict=True)
        ]
        self._sample = TaskSampler(joined, shape, seed, split, period)

    def rows(self) -> np.ndarray:
        """Returns what to put on the device, and hand to each call."""
        return np.concatenate([pool.take(pool.order) for pool in self._pools])

    def __call__(self, rows: tf.Tensor, first: tf.Tensor, count: int) -> Episodes:
        """Draws `count` tasks, from number `first` on."""
        draw = self._sample(first + tf.range(count, dtype=tf.int64))
        chosen = tf.gather(rows, draw.rows)
        if self._pools[0].quarter_turns:
            chosen = _turned(chosen, draw.turns)
        support, query = (
            (tf.reshape(half, [count, -1, *rows.shape[1:]]), labels_of(*half.shape[:3]))
            for half in tf.split(chosen, [self.shape.shot, self.shape.query], 2)
        )
        return Episodes(*support, *query, draw.key)
