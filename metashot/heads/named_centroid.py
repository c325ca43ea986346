"""Ours: each class is known by its photos and by its name, and the two sets of logits add up.

The photos' logits are those of `whitened`, and grow sharper with the shots. The names' sharpness is whatever fits the
support, so names that do not fit count for nothing. The constants were chosen on validation classes, with SigLIP.
"""

from typing import Any

import tensorflow as tf

from metashot.heads.base import LEFT_OUT, has_rows, inner_products, l2_normalize, one_hot_like, total
from metashot.heads.named import NamedHead
from metashot.heads.whitened import Whitened
from metashot.models.losses import row_weights
from metashot.presets.limits import within

_SHARPNESSES = [10.0 * step for step in range(17)]  # which the names' may be
_GROWTH = 0.75  # the power of the shots


class NamedCentroid(NamedHead):
    name = "named_centroid"
    takes_padding = True

    sharpness: float = within(9.0, 0)  # of the photos' cosines, at one shot
    centring: float = within(0.5, 0, 1)  # the share of a name's mean cosine to the support that is taken off

    def adapt_with_names(self, support: tf.Tensor, labels: tf.Tensor, names: tf.Tensor) -> Any:
        members = one_hot_like(labels, names.shape[1], support)
        weights = row_weights(members)
        cosines = inner_products(l2_normalize(support), names)
        offsets = self.centring * tf.reduce_sum(weights * cosines, 1, keepdims=True) / total(members)

        # The mean of the names' sharpness, given how well each value of it explains the support's labels.
        candidates = tf.constant(_SHARPNESSES)[:, None, None, None]
        logits = candidates * (cosines - offsets) + LEFT_OUT * (1 - has_rows(members))
        likelihoods = tf.reduce_sum(weights * members * tf.nn.log_softmax(logits), [2, 3], keepdims=True)
        of_names = tf.reduce_sum(tf.nn.softmax(likelihoods, 0) * candidates, 0)

        of_photos = self.sharpness * (total(members) / total(has_rows(members))) ** _GROWTH
        return Whitened().adapt(support, labels, names.shape[1]), of_photos, names, offsets, of_names

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        photos, of_photos, names, offsets, of_names = adapted
        by_names = inner_products(l2_normalize(query), names) - offsets
        return of_photos * Whitened().predict(photos, query) + of_names * by_names
