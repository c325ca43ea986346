"""AWGIM-plus: attention generates classifier weights for each query, in the features' own space.

Each row first attends to the means of the training classes, and moves towards those that it resembles. A query then
attends to each class's support rows. Only six numbers are learned, so little can be fitted to the training classes.
The letters are AWGIM's, and M is the number of means.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from metashot.models.layers import class_means
from metashot.models.network import Network
from metashot.models.ops.products import linear

# Where each learned number starts. A variable holds the logarithm of its ratio to this.
_STARTS = {
    "sharpness": 10.0,
    "support_pull": 0.5,
    "query_pull": 0.5,
    "focus": 0.5,
    "distance": 0.5,
    "temperature": 15.0,
}


class EncodedSupport(NamedTuple):
    rows: tf.Tensor  # [B,S,d], moved
    members: tf.Tensor  # [B,S,N]
    usable: tf.Tensor  # [B,1,M], which means the task attends to


class AwgimPlus(Network):
    def __init__(self, memories: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.memories = memories

    def build(self, support_shape: Any) -> None:
        d = support_shape[-1]
        self.centre = self.add_weight(shape=(d,), initializer="zeros", trainable=False, name="centre")
        self.means = self.add_weight(shape=(self.memories, d), initializer="zeros", trainable=False, name="means")
        self.ratios = {name: self.add_weight(shape=(), initializer="zeros", name=name) for name in _STARTS}

    def _learned(self, name: str) -> tf.Tensor:
        return _STARTS[name] * tf.exp(self.ratios[name].value)

    def directions(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(tf.math.l2_normalize(rows, -1) - self.centre, -1)

    def resemblance(self, directions: tf.Tensor) -> tf.Tensor:
        """Returns the cosine to each mean."""
        return linear(directions, tf.transpose(tf.math.l2_normalize(self.means.value, -1)))

    def _moved(self, rows: tf.Tensor, usable: tf.Tensor, pull: str) -> tf.Tensor:
        directions = self.directions(rows)
        attention = tf.nn.softmax(tf.where(usable, self._learned("sharpness") * self.resemblance(directions), -1e4))
        return tf.math.l2_normalize(directions + self._learned(pull) * linear(attention, self.means.value), -1)

    def encode_support(
        self, support: tf.Tensor, members: tf.Tensor, hidden: tf.Tensor | bool = False
    ) -> EncodedSupport:
        """Encodes the support. `hidden` [B,1,M] marks means to leave out. Those of zeros only fill the variable."""
        usable = tf.reduce_any(self.means.value != 0, -1) & tf.logical_not(hidden)
        return EncodedSupport(self._moved(support, usable, "support_pull"), members, usable)

    def call(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self.classify(self.encode_support(support, members), query)

    def classify(self, support: EncodedSupport, query: tf.Tensor) -> tf.Tensor:
        """Returns the logits [B,Q,N].

        The weights are never formed: a query's product with them is that with their parts.
        """
        cosines = tf.matmul(self._moved(query, support.usable, "query_pull"), support.rows, transpose_b=True)  # [B,Q,S]
        attention = tf.exp(self._learned("focus") * cosines)
        attended = (attention * cosines) @ support.members / (attention @ support.members)
        # With no focus, and half of this, the best score is the nearest centroid's by Euclidean distance.
        lengths = tf.reduce_sum(tf.square(class_means(support.rows, support.members)), -1)[:, None]
        return self._learned("temperature") * (attended - self._learned("distance") * lengths)
