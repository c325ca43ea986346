"""Scores any predictor on fixed tasks. It gives the predictor no way to learn a query's class but from the query."""

import math
import typing
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metashot.data.episodes import EpisodeBatch, Episodes
from metashot.data.protocol import Protocol
from metashot.data.tasks import TaskShape
from metashot.execution.gpu_memory import fitting_group, group_size, until_it_fits
from metashot.execution.plan import Plan, plan_for
from metashot.heads.predictor import Predictor
from metashot.models import noise
from metashot.scoring.embedding import Embedding

# The same for every run, and `evaluate.py`'s default, so that runs are validated on the same tasks.
VALIDATION_SEED = 0
_MOST_IMAGE_BYTES = 2**26  # in a batch that is yet to be embedded
_ROUNDING = 1e-3  # of the logits' spread


class Scores(NamedTuple):
    """Of a batch of tasks."""

    right: Any  # [B]
    finite: Any  # [B]
    loss: Any  # [B], the queries' mean cross-entropy
    predicted: Any  # [B,Q]
    familiarity: Any  # [B,Q], where there are outliers
    logits: Any  # [B,Q,N]


class TaskSource(typing.Protocol):
    """What an evaluator needs of an `EpisodeSource`."""

    shape: TaskShape
    row_shape: tuple[int, ...]
    protocol: Protocol

    def arrays(self, batch_size: int, count: int) -> Iterator[EpisodeBatch]: ...


class Evaluator:
    """Tasks 0 to `tasks - 1` of a source. It compiles once, and can be run again as the weights change."""

    def __init__(
        self, predictor: Predictor, source: TaskSource, tasks: int, plan: Plan | None = None, with_loss: bool = False
    ) -> None:
        self._predictor, self._source, self._tasks = predictor, source, tasks
        plan = plan or plan_for(predictor, source.shape, source.row_shape)
        self._embedding = None
        if not plan.is_vectorized and (parts := predictor.split_encoder()):
            embedding = Embedding(parts[0], source.row_shape, plan)
            if embedding.is_per_image:
                self._embedding, self._predictor = embedding, parts[1]
                plan = self._plan_on_features(embedding.shape)
        if not plan.is_vectorized and tasks < self._predictor.hints.worth_compiling:
            plan = replace(plan, jit_compile=False)
        self.together = min(plan.tested_together, tasks)
        self.batch_size = min(plan.tasks_per_prediction // self.together, -(-tasks // self.together)) * self.together
        self._plan, self.score_batch = plan, plan.compile(self._score_batch)
        self._with_loss, self.loss = with_loss, 0.0  # the mean over the tasks of the last pass

    def _plan_on_features(self, feature_shape: tuple[int, ...]) -> Plan:
        plan, (way, shot, query) = plan_for(self._predictor, self._source.shape, feature_shape), self._source.shape
        fitting = max(1, _MOST_IMAGE_BYTES // (way * (shot + query) * math.prod(self._source.row_shape)))
        return replace(
            plan,
            tasks_per_prediction=min(plan.tasks_per_prediction, fitting),
            tested_together=min(plan.tested_together, fitting),
        )

    def _episodes(self, batch: EpisodeBatch) -> Episodes:
        """Prepares a batch as `score_batch` takes it."""
        episodes = batch.episodes._replace(support=self._predictor.support_of(batch))
        return (self._embedding(episodes) if self._embedding else episodes).as_tensors()

    def _blind_logits(self, episodes: Episodes) -> tf.Tensor:
        """Gives the predictor the queries shuffled and without their labels, since they come sorted by class."""
        way = self._source.shape.way
        blind = episodes._replace(query_labels=tf.zeros_like(episodes.query_labels))
        if self._predictor.needs_sorted_queries:
            return self._predictor.logits(blind, way)
        bits = noise.random_bits(noise.fork(episodes.key, "query order"), episodes.query_labels.shape)
        order = tf.argsort(tf.cast(tf.bitwise.right_shift(bits, 1), tf.int32))
        logits = self._predictor.logits(blind._replace(query=tf.gather(episodes.query, order, batch_dims=1)), way)
        return tf.gather(logits, tf.argsort(order), batch_dims=1)

    def _logits(self, episodes: Episodes) -> tf.Tensor:
        blind_logits = self._blind_logits
        if self._plan.is_vectorized:
            blind_logits = tf.function(blind_logits, autograph=False)  # so that counting and running share a trace
            self.together = fitting_group(blind_logits, episodes, self.together)
        if self.together == self.batch_size:
            return blind_logits(episodes)
        groups = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, self.together, *x.shape[1:]]), episodes)
        of_group = tf.autograph.experimental.do_not_convert(lambda group: blind_logits(group))
        at_once = 1 if self._predictor.hints.is_sequential else 2
        logits = tf.map_fn(of_group, groups, fn_output_signature=tf.float32, parallel_iterations=at_once)
        return tf.reshape(logits, [self.batch_size, -1, self._source.shape.way])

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
            logits,
        )

    def _halve_group(self) -> bool:
        if self.together == 1:
            return False
        self.together = group_size(self.batch_size, self.together // 2)
        self.score_batch = self._plan.compile(self._score_batch)
        return True

    def _scores(self, episodes: Episodes) -> Scores:
        """Scores a batch, as NumPy arrays."""
        return until_it_fits(lambda: Scores(*(part.numpy() for part in self.score_batch(episodes))), self._halve_group)

    def sees_other_queries(self) -> bool:
        """Says whether the logits of half of the first tasks' queries change when the other half is replaced."""
        episodes = self._episodes(next(self._source.arrays(self.batch_size, 1)))
        kept = episodes.query.shape[1] // 2
        others = tf.repeat(episodes.support[:, :1, ..., : episodes.query.shape[-1]], episodes.query.shape[1] - kept, 1)
        changed = episodes._replace(query=tf.concat([episodes.query[:, :kept], others], 1))

        def of_kept(batch: Episodes) -> np.ndarray:
            logits = self._scores(batch).logits[:, :kept]
            return logits - logits.mean(-1, keepdims=True)  # no softmax sees that mean

        def differ(first: np.ndarray, second: np.ndarray) -> bool:
            return bool(np.abs(first - second).max() > _ROUNDING * np.abs(first).mean())

        before = of_kept(episodes)
        return differ(before, of_kept(changed)) and not differ(before, of_kept(episodes))  # unless it is just random

    def batches(self) -> Iterator[tuple[Scores, EpisodeBatch]]:
        """Yields each batch's scores with its tasks, as NumPy arrays."""
        left, self.loss = self._tasks, 0.0
        if self._embedding:
            self._embedding.forget()
        for batch in self._source.arrays(self.batch_size, math.ceil(self._tasks / self.batch_size)):
            # The last batch is as large as the others, to need no second compilation; its surplus is dropped.
            scores = Scores(*(part[:left] for part in self._scores(self._episodes(batch))))
            if not np.all(scores.finite):
                raise FloatingPointError("the logits are NaN or infinite")
            self.loss += float(scores.loss.sum()) / self._tasks
            yield scores, EpisodeBatch(*(part[:left] for part in batch))
            left -= self.batch_size

    def __iter__(self) -> Iterator[float]:
        """Yields each task's accuracy, in percent."""
        way, _, query = self._source.shape
        for scores, _ in self.batches():
            yield from 100.0 * scores.right / (way * query)
