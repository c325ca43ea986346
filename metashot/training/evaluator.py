"""Scores any predictor on fixed tasks."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes, EpisodeSource
from metashot.heads.predictor import Predictor
from metashot.training.plan import Plan, plan_for


class Scores(NamedTuple):
    """Of a batch of tasks."""

    right: Any  # [B]
    finite: Any  # [B]
    loss: Any  # [B], the queries' mean cross-entropy
    predicted: Any  # [B,Q]
    familiarity: Any  # [B,Q], where there are outliers


class Evaluator:
    """Tasks 0 to `tasks - 1` of a source. It compiles once, and can be run again as the weights change."""

    def __init__(
        self, predictor: Predictor, source: EpisodeSource, tasks: int, plan: Plan | None = None, with_loss: bool = False
    ) -> None:
        self._predictor, self._source, self._tasks = predictor, source, tasks
        plan = plan or plan_for(predictor, source.shape, source.row_shape)
        self._together = min(plan.tested_together, tasks)
        self.batch_size = min(plan.tasks_per_prediction // self._together, -(-tasks // self._together)) * self._together
        self._batches = source.described_batches(self.batch_size, math.ceil(tasks / self.batch_size))
        self.score_batch = plan.compile(self._score_batch)
        self._with_loss, self.loss = with_loss, 0.0  # the mean over the tasks of the last pass

    def _logits(self, episodes: Episodes) -> tf.Tensor:
        way, together = self._source.shape.way, self._together
        if together == self.batch_size:
            return self._predictor.logits(episodes, way)
        groups = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, together, *x.shape[1:]]), episodes)
        of_group = tf.autograph.experimental.do_not_convert(lambda group: self._predictor.logits(group, way))
        logits = tf.map_fn(of_group, groups, fn_output_signature=tf.float32, parallel_iterations=1)
        return tf.reshape(logits, [self.batch_size, -1, way])

    def _score_batch(self, episodes: Episodes) -> Scores:
        logits, labels = self._logits(episodes), episodes.query_labels
        predicted = tf.argmax(logits, -1, tf.int32)
        likelihoods = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits)
        unwanted = tf.zeros([self.batch_size])
        return Scores(
            tf.reduce_sum(tf.cast(predicted == labels, tf.int32), 1),
            tf.reduce_all(tf.math.is_finite(logits), [1, 2]),
            -tf.reduce_sum(likelihoods, [1, 2]) / labels.shape[1] if self._with_loss else unwanted,
            predicted,
            self._predictor.familiarity(logits) if self._source.protocol.outliers else unwanted,
        )

    def batches(self) -> Iterator[tuple[Scores, dict[str, np.ndarray]]]:
        """Each with its tasks' `classes`, `query_rows` and `query_labels`."""
        left, self.loss = self._tasks, 0.0
        for batch in self._batches:
            # The last batch is as large as the others, to need no second compilation; its surplus is dropped.
            scores = Scores(*(part.numpy()[:left] for part in self.score_batch(Episodes(*batch[:5]))))
            if not np.all(scores.finite):
                raise FloatingPointError("the logits are NaN or infinite")
            self.loss += float(scores.loss.sum()) / self._tasks
            yield (
                scores,
                {name: getattr(batch, name).numpy()[:left] for name in ("classes", "query_rows", "query_labels")},
            )
            left -= self.batch_size

    def __iter__(self) -> Iterator[float]:
        """Each task's accuracy, in percent."""
        way, _, query = self._source.shape
        for scores, _ in self.batches():
            yield from 100.0 * scores.right / (way * query)
