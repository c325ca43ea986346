"""TIM (Boudiaf et al., 2020) and α-TIM (Veilleux et al., 2021): make each query sure, and the classes even."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import Head, closeness, repeat, unit
from metashot.models import layers
from metashot.presets.limits import within


class Tim(Head):
    name = "tim"
    transductive = True
    tuning: ClassVar[Mapping[str, Sequence[float]]] = {"support_weight": (0.1, 1.0), "query_weight": (0.1, 1.0)}

    support_weight: float = within(0.1, 0)  # of the support's cross-entropy
    query_weight: float = within(0.1, 0)  # of each query's entropy; that of their mean has 1
    temperature: float = within(15.0, 0)
    steps: int = within(1000, 0, 100_000)
    rate: float = within(1e-4, 0)

    def entropy_slope(self, chances: tf.Tensor, shot: float) -> tf.Tensor:
        """The entropy's derivative by each probability, up to a constant."""
        return -tf.math.log(chances + 1e-12)

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        rows, (count, way), queries = unit(tf.concat([support, query], 1)), members.shape[1:], query.shape[1]

        def gradient(centres: tf.Tensor) -> tf.Tensor:
            chances = tf.nn.softmax(self.temperature / 2 * closeness(rows, centres))
            known, guessed = tf.split(chances, [count, queries], 1)
            pull = self.query_weight * self.entropy_slope(guessed, count / way)
            pull -= self.entropy_slope(tf.reduce_mean(guessed, 1, keepdims=True), count / way)
            of_queries = guessed * (pull - tf.reduce_sum(guessed * pull, -1, keepdims=True)) / queries
            slopes = self.temperature * tf.concat([self.support_weight * (known - members) / count, of_queries], 1)
            return tf.matmul(slopes, rows, transpose_a=True) - tf.reduce_sum(slopes, 1)[..., None] * centres

        def adam(step: tf.Tensor, state: Any) -> Any:
            (centres, mean, square), taken = state, tf.cast(step + 1, rows.dtype)
            slope = gradient(centres)
            mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
            root = tf.sqrt(square / (1 - 0.999**taken)) + 1e-8
            return centres - self.rate / (1 - 0.9**taken) * mean / root, mean, square

        start = layers.class_means(rows[:, :count], members)
        centres = repeat(self.steps, adam, (start, tf.zeros_like(start), tf.zeros_like(start)))[0]
        return self.temperature / 2 * closeness(rows[:, count:], centres)
