"""BD-CSPN: "Prototype Rectification for Few-Shot Learning" (Liu et al., 2020).

It shifts the queries onto the support, and then rebuilds each class mean from both.
"""

from typing import ClassVar

import tensorflow as tf

from metashot.heads.base import ONE_PASS, Head, euclidean_logits, inner_products, l2_normalize, squares
from metashot.models import layers
from metashot.presets.limits import within


def rectified(support: tf.Tensor, members: tf.Tensor, query: tf.Tensor, sharpness: float) -> tf.Tensor:
    """Computes the `euclidean_logits` of the shifted queries to the new centres.

    A class that is given no row keeps its old one. All rows have the length 1. The shifted queries are never formed.
    """
    means = layers.class_means(support, members)
    shift = tf.reduce_mean(means, 1, keepdims=True) - tf.reduce_mean(query, 1, keepdims=True)
    products = inner_products(query, tf.concat([l2_normalize(means), shift], 1))
    lengths = tf.sqrt(tf.maximum(1 + 2 * products[..., -1:] + squares(shift), 1e-12))
    cosines = tf.concat(
        [
            inner_products(support, l2_normalize(means)),
            (products[..., :-1] + inner_products(shift, l2_normalize(means))) / lengths,
        ],
        1,
    )
    given = tf.one_hot(tf.argmax(cosines, -1), members.shape[-1], dtype=query.dtype)
    weights = tf.linalg.matrix_transpose(given * tf.nn.softmax(sharpness * cosines))
    of_support, of_queries = tf.split(weights, [support.shape[1], query.shape[1]], -1)
    sums = of_support @ support + of_queries @ query + tf.reduce_sum(of_queries, -1, keepdims=True) * shift
    counts = tf.reduce_sum(given, 1)[..., None]
    centres = tf.where(counts > 0, sums / tf.maximum(counts, 1), means)
    return euclidean_logits(query, centres) + 2 * inner_products(shift, centres)


class BdCspn(Head):
    name = "bd_cspn"
    hints = ONE_PASS
    transductive = True
    tuning: ClassVar = {"sharpness": (10.0, 3.0, 30.0)}

    sharpness: float = within(10.0, 0)

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        centre = self.centre(support)
        return rectified(l2_normalize(support - centre), members, l2_normalize(query - centre), self.sharpness)
