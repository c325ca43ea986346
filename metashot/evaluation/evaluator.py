"""Scores any predictor on fixed tasks."""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes, EpisodeSource
from metashot.learners.base import Predictor

_MOST_LOGITS = 64_000  # larger tasks go fewer at a time, which bounds memory


class Evaluator:
    """Tasks 0 to `tasks - 1` of a source. It compiles once, and can be run again as the weights change."""

    def __init__(self, predictor: Predictor, source: EpisodeSource, tasks: int) -> None:
        self._predictor, self._way, self._tasks = predictor, source.shape.way, tasks
        way, shot, query = source.shape
        self.batch_size = max(1, min(predictor.tasks_per_prediction, _MOST_LOGITS // (way * way * (shot + query))))
        self._batches = source.batches(self.batch_size, math.ceil(tasks / self.batch_size))
        self.score_batch = tf.function(self._score_batch, jit_compile=predictor.jit_compile, autograph=False)

    def _score_batch(self, episodes: Episodes) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self._predictor.logits(episodes, self._way)
        right = tf.cast(tf.argmax(logits, -1, tf.int32) == episodes.query_labels, tf.int32)
        return tf.reduce_sum(right, 1), tf.reduce_all(tf.math.is_finite(logits), [1, 2])

    def __iter__(self) -> Iterator[float]:
        """Each task's accuracy, in percent."""
        left = self._tasks
        for episodes in self._batches:
            # The last batch is as large as the others, to need no second compilation; its surplus is dropped.
            right, finite = (part.numpy()[:left] for part in self.score_batch(episodes))
            if not np.all(finite):
                raise FloatingPointError("the logits are NaN or infinite")
            yield from 100.0 * right / episodes.query.shape[1]
            left -= self.batch_size
