""" "SimpleShot: Revisiting Nearest-Neighbor Classification for Few-Shot Learning" (Wang et al., 2019).

It centres and normalises the features, and takes the nearest class mean. With `transform=UN` it is the head of
Prototypical Networks.
"""

from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import (
    ONE_PASS,
    Head,
    centred_inner_products,
    euclidean_logits,
    l2_normalize,
    one_hot_like,
    squares,
)
from metashot.models import layers
from metashot.presets.limits import one_of


class SimpleShot(Head):
    name = "simpleshot"
    gives_similarities = True
    takes_padding = True
    hints = ONE_PASS
    tuning: ClassVar = {"transform": ("CL2N", "L2N", "UN")}

    transform: str = one_of("CL2N", "L2N", "UN")  # centred and normalised; normalised; as they are

    def transformed(self, rows: tf.Tensor, centre: tf.Tensor) -> tf.Tensor:
        return rows if self.transform == "UN" else l2_normalize(rows - centre if self.transform == "CL2N" else rows)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        centre = self.centre(support)
        return centre, layers.class_means(self.transformed(support, centre), one_hot_like(labels, way, support))

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        centre, means = adapted
        if self.transform == "CL2N":
            return 2 * centred_inner_products(query, centre, means) - tf.linalg.matrix_transpose(squares(means)) - 1
        query = self.transformed(query, centre)
        return euclidean_logits(query, means) - squares(query)
