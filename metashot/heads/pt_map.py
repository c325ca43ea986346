"""PT-MAP: "Leveraging the Feature Distribution in Transfer-based Few-Shot Learning" (Hu et al., 2021).

It makes the features more Gaussian, and then shares the queries out evenly among the classes by optimal transport.
"""

from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import (
    Head,
    euclidean_logits_of_mixtures,
    inner_products,
    l2_normalize,
    normalize_weights,
    repeat,
)
from metashot.presets.limits import within


def _evenly(logits: tf.Tensor) -> tf.Tensor:
    """Scales by Sinkhorn's method to rows [B,Q,N] that sum to 1, and columns that sum to Q / N."""
    affinity, (queries, way) = tf.nn.softmax(tf.linalg.matrix_transpose(logits), 1), logits.shape[1:]  # [B,N,Q]

    def scale(count: tf.Tensor, plan: tf.Tensor, before: tf.Tensor, moving: tf.Tensor) -> Any:
        scaled = plan / before
        scaled *= queries / way / tf.reduce_sum(scaled, 2, keepdims=True)
        plan = tf.where(moving, scaled, plan)  # a task that has settled waits for the others
        sums = tf.reduce_sum(plan, 1, keepdims=True)
        return count + 1, plan, sums, tf.reduce_max(tf.abs(sums - before), 2, keepdims=True) > 1e-6

    def goes_on(count: tf.Tensor, plan: tf.Tensor, before: tf.Tensor, moving: tf.Tensor) -> tf.Tensor:
        return (count < 1000) & tf.reduce_any(moving)

    start = 0, affinity + 1e-30, tf.ones_like(affinity[:, :1]), tf.ones_like(affinity[:, :1, :1], tf.bool)
    return tf.linalg.matrix_transpose(tf.while_loop(goes_on, scale, start)[1])


class PtMap(Head):
    name = "pt_map"
    transductive = True
    needs_non_negative = True
    tuning: ClassVar = {"step": (0.2, 0.1, 0.4), "rounds": (20, 5, 30)}

    step: float = within(0.2, 0, 1)
    rounds: int = within(20, 0, 10_000)
    sharpness: float = within(10.0, 0)

    def transformed(self, rows: tf.Tensor) -> tf.Tensor:
        rows = l2_normalize(tf.sqrt(rows + 1e-6))
        return l2_normalize(rows - tf.reduce_mean(rows, 1, keepdims=True))

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        rows = tf.concat([self.transformed(support), self.transformed(query)], 1)
        gram = inner_products(rows, rows)

        def assigned(mixtures: tf.Tensor) -> tf.Tensor:
            return _evenly(self.sharpness * euclidean_logits_of_mixtures(gram, mixtures)[:, support.shape[1] :])

        def move(_: tf.Tensor, mixtures: tf.Tensor) -> tf.Tensor:
            return mixtures + self.step * (normalize_weights(tf.concat([members, assigned(mixtures)], 1)) - mixtures)

        start = tf.pad(normalize_weights(members), [[0, 0], [0, query.shape[1]], [0, 0]])
        return tf.math.log(assigned(repeat(self.rounds, move, start)) + 1e-30)
