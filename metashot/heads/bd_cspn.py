"""BD-CSPN (Liu et al., 2020): shift the queries onto the support, then rebuild each class mean from both."""

from __future__ import annotations

from typing import ClassVar

from metashot.configs.limits import within
from metashot.heads.base import Head, closeness, dots, unit
from metashot.lazy import layers, tf
from metashot.learners.registry import register


def rectified(
    support: tf.Tensor, members: tf.Tensor, query: tf.Tensor, sharpness: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """The shifted queries, and the new centres. A class that is given no row keeps its old one."""
    query += tf.reduce_mean(support, 1, keepdims=True) - tf.reduce_mean(query, 1, keepdims=True)
    rows, means = tf.concat([support, query], 1), layers.class_means(support, members)
    chances = tf.nn.softmax(sharpness * dots(unit(rows), unit(means)))
    given = tf.one_hot(tf.argmax(chances, -1), members.shape[-1], dtype=rows.dtype)
    counts = tf.reduce_sum(given, 1)[..., None]
    return query, tf.where(
        counts > 0, tf.matmul(given * chances, rows, transpose_a=True) / tf.maximum(counts, 1), means
    )


@register
class BdCspn(Head):
    name = "bd_cspn"
    transductive = True
    tuning: ClassVar = {"sharpness": (10.0, 3.0, 30.0)}

    sharpness: float = within(10.0, 0)

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        centre = self.centre(support)
        return closeness(*rectified(unit(support - centre), members, unit(query - centre), self.sharpness))
