"""Tip-Adapter: "Training-free Adaption of CLIP for Few-shot Classification" (Zhang et al., 2022).

To the zero-shot logits it adds a vote of the support rows: α · exp(−β · (1 − cosine)) for each row's class.
"""

from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import inner_products, l2_normalize, one_hot_like
from metashot.heads.named import NamedHead
from metashot.models.losses import row_weights
from metashot.presets.limits import within

_SCALE_OF_NAMES = 100


class TipAdapter(NamedHead):
    name = "tip_adapter"
    takes_padding = True
    tuning: ClassVar = {"alpha": (1.0, 3.0, 10.0, 30.0, 100.0), "beta": (5.5, 1.0, 12.0, 30.0)}

    alpha: float = within(1.0, 0)
    beta: float = within(5.5, 0)

    def adapt_with_names(self, support: tf.Tensor, labels: tf.Tensor, names: tf.Tensor) -> Any:
        members = one_hot_like(labels, names.shape[1], support)
        return names, l2_normalize(support), members * row_weights(members)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        names, keys, values = adapted
        query = l2_normalize(query)
        votes = tf.exp(-self.beta * (1 - inner_products(query, keys))) @ values
        return _SCALE_OF_NAMES * inner_products(query, names) + self.alpha * votes
