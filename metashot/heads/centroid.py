"""The nearest centroid, by cosine: the baseline that every result stands beside."""

from typing import Any

import tensorflow as tf

from metashot.heads.base import ONE_PASS, Head, centred_inner_products, l2_normalize, one_hot_like
from metashot.models import layers


class Centroid(Head):
    name = "centroid"
    gives_similarities = True
    takes_padding = True
    hints = ONE_PASS

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        centre = self.centre(support)
        return centre, l2_normalize(
            layers.class_means(l2_normalize(support - centre), one_hot_like(labels, way, support))
        )

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        centre, centroids = adapted
        return centred_inner_products(query, centre, centroids)
