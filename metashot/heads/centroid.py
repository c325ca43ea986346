"""The nearest centroid, by cosine: the baseline that every result stands beside."""

from __future__ import annotations

from typing import Any

from metashot.heads.base import Head, centred_dots, members_of, unit
from metashot.lazy import layers, tf
from metashot.learners.registry import register


@register
class Centroid(Head):
    name = "centroid"
    gives_similarities = True

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        centre = self.centre(support)
        return centre, unit(layers.class_means(unit(support - centre), members_of(labels, way, support)))

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        centre, centroids = adapted
        return centred_dots(query, centre, centroids)
