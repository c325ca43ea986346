"""TIM: "Transductive Information Maximization for Few-Shot Learning" (Boudiaf et al., 2020).

It moves the class means so that each query is sure of its class, while the classes stay evenly filled.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import Head, euclidean_logits, l2_normalize, repeat
from metashot.models import layers
from metashot.models.losses import row_weights
from metashot.presets.limits import within


class Tim(Head):
    name = "tim"
    transductive = True
    tuning: ClassVar[Mapping[str, Sequence[float]]] = {"support_weight": (0.1, 1.0), "query_weight": (0.1, 1.0)}
    under_imbalance: ClassVar[Mapping[str, float]] = {"support_weight": 1.0, "query_weight": 1.0}  # Veilleux et al.'s

    support_weight: float = within(0.1, 0)  # of the support's cross-entropy
    query_weight: float = within(0.1, 0)  # of each query's entropy; that of their mean has 1
    temperature: float = within(15.0, 0)
    steps: int = within(1000, 0, 100_000)
    rate: float = within(1e-4, 0)

    def entropy(self, probabilities: tf.Tensor, shot: float) -> tf.Tensor:
        return -tf.reduce_sum(probabilities * tf.math.log(probabilities + 1e-12), -1)

    def loss(self, logits: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
        """Computes each task's loss, from the logits of its support and then of its queries."""
        support_rows, way = members.shape[1:]
        of_support, of_queries = logits[:, :support_rows], tf.nn.softmax(logits[:, support_rows:])
        targets = members * row_weights(members)
        cross_entropy = -tf.reduce_mean(tf.reduce_sum(targets * tf.nn.log_softmax(of_support), -1), 1)
        conditional_entropy = tf.reduce_mean(self.entropy(of_queries, support_rows / way), 1)
        marginal_entropy = self.entropy(tf.reduce_mean(of_queries, 1), support_rows / way)
        return self.support_weight * cross_entropy + self.query_weight * conditional_entropy - marginal_entropy

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        rows, support_rows = l2_normalize(tf.concat([support, query], 1)), support.shape[1]

        def adam(step: tf.Tensor, state: Any) -> Any:
            prototypes, mean, square = state
            with tf.GradientTape() as tape:
                tape.watch(prototypes)
                loss = self.loss(self.temperature / 2 * euclidean_logits(rows, prototypes), members)
            gradient = tape.gradient(loss, prototypes)
            taken = tf.cast(step + 1, rows.dtype)
            mean = 0.9 * mean + 0.1 * gradient
            square = 0.999 * square + 0.001 * gradient**2
            root = tf.sqrt(square / (1 - 0.999**taken)) + 1e-8
            return prototypes - self.rate / (1 - 0.9**taken) * mean / root, mean, square

        start = layers.class_means(rows[:, :support_rows], members)
        prototypes = repeat(self.steps, adam, (start, tf.zeros_like(start), tf.zeros_like(start)))[0]
        return self.temperature / 2 * euclidean_logits(rows[:, support_rows:], prototypes)
