"""LaplacianShot: "Laplacian Regularized Few-Shot Learning" (Ziko et al., 2020).

It minimises two terms: each query's distance to its class, and λ times the disagreement of neighbouring queries.
"""

from typing import ClassVar

import tensorflow as tf

from metashot.heads.base import Head, euclidean_logits, inner_products, l2_normalize, repeat
from metashot.heads.bd_cspn import rectified
from metashot.models import layers
from metashot.presets.limits import within


class LaplacianShot(Head):
    name = "laplacianshot"
    transductive = True
    tuning: ClassVar = {"agreement": (0.7, 0.1, 0.3, 0.5, 0.8, 1.0, 1.2, 1.5)}
    under_imbalance: ClassVar = {"rectify": False}  # as Veilleux et al. have it there

    agreement: float = within(0.7, 0)  # λ
    neighbours: int = within(3, 1, 100)  # a query counts as one of its own
    rounds: int = within(20, 0, 10_000)
    rectify: bool = True  # whether it starts from BD-CSPN's queries and centres

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        centre, count = self.centre(support), query.shape[1]
        support, query = l2_normalize(support - centre), l2_normalize(query - centre)
        if self.rectify:
            alone = rectified(support, members, query, 10.0)
        else:
            alone = euclidean_logits(query, layers.class_means(support, members))
        near, linked = inner_products(query, query), tf.eye(count, dtype=query.dtype)
        for _ in range(min(self.neighbours, count) - 1):
            linked += tf.one_hot(tf.argmax(near - 1e9 * linked, -1), count, dtype=query.dtype)
        pull = self.agreement * (linked - tf.eye(count, dtype=query.dtype))
        return repeat(self.rounds, lambda _, logits: alone + pull @ tf.nn.softmax(logits), alone)
