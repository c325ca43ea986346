"""Soft k-means, as in "EASY: Ensemble Augmented-Shot Y-shaped Learning" (Bendou et al., 2022).

The queries pull each class mean towards themselves, in the shares in which they seem to belong to it.
"""

from typing import ClassVar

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


class SoftKMeans(Head):
    name = "soft_kmeans"
    transductive = True
    tuning: ClassVar = {"sharpness": (5.0, 2.0, 10.0, 20.0)}

    sharpness: float = within(5.0, 0)
    rounds: int = within(30, 0, 10_000)

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        rows = tf.concat([support, query], 1)
        rows = l2_normalize(rows - tf.reduce_mean(rows, 1, keepdims=True))
        gram = inner_products(rows, rows)

        def logits(probabilities: tf.Tensor) -> tf.Tensor:
            mixtures = normalize_weights(tf.concat([members, probabilities], 1))
            return self.sharpness * euclidean_logits_of_mixtures(gram, mixtures)[:, support.shape[1] :]

        unassigned = tf.zeros([*query.shape[:2], members.shape[-1]], query.dtype)
        return logits(repeat(self.rounds, lambda _, probabilities: tf.nn.softmax(logits(probabilities)), unassigned))
