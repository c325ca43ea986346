"""The head of "Matching Networks for One Shot Learning" (Vinyals et al., 2016), as Chen et al. (2019) wrote it.

A query attends to the support rows by their cosines, and takes their labels in those shares.
"""

from typing import ClassVar

import tensorflow as tf

from metashot.heads.base import LEFT_OUT, ONE_PASS, Head, inner_products, is_real, l2_normalize
from metashot.models.losses import row_weights
from metashot.presets.limits import within


class Matching(Head):
    name = "matching"
    takes_padding = True
    hints = ONE_PASS
    tuning: ClassVar = {"sharpness": (100.0, 3.0, 10.0, 30.0)}

    sharpness: float = within(100.0, 0)
    balanced: bool = True  # whether every class weighs the same, however many rows it has

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        scores = self.sharpness * tf.nn.relu(inner_products(l2_normalize(query), l2_normalize(support)))
        attention = tf.nn.softmax(scores + LEFT_OUT * (1 - tf.linalg.matrix_transpose(is_real(members))))
        votes = members * row_weights(members, self.balanced)
        return tf.math.log(attention @ votes + 1e-6)
