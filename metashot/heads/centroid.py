"""The nearest centroid, by cosine: the baseline that every result stands beside."""

from typing import Any

import tensorflow as tf

from metashot.heads.base import ONE_PASS, Head, centred_dots, one_hot_like, unit
from metashot.models import layers


class Centroid(Head):
    name = "centroid"
    gives_similarities = True
    takes_padding = True
    hints = ONE_PASS

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        centre = self.centre(support)
        return centre, unit(layers.class_means(unit(support - centre), one_hot_like(labels, way, support)))

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        centre, centroids = adapted
        return centred_dots(query, centre, centroids)
