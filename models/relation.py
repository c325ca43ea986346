"""The Relation Network's comparison of one task's queries with its classes."""

from typing import Any

import keras
import tensorflow as tf

from metashot.models.layers import Shape
from metashot.models.network import Network
from metashot.models.ops.products import convolve


class RelationModule(Network):
    """Two convolutional blocks and two dense layers. Large maps are not padded, and single pixels are not pooled."""

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        small = {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.01), "bias_initializer": "ones"}
        self.hidden = keras.layers.Dense(8, "relu", name="hidden", **small)
        self.score = keras.layers.Dense(1, name="score", **small)

    def build(self, classes_shape: Shape) -> None:
        def kernel(name: str, inputs: Any) -> keras.Variable:
            return self.add_weight(shape=(3, 3, inputs, self.filters), initializer="glorot_uniform", name=name)

        def pair(name: str, start: str) -> list[keras.Variable]:
            return [self.add_weight(shape=(self.filters,), initializer=start, name=f"{name}{n}") for n in (1, 2)]

        self.of_classes, self.of_queries = kernel("classes", classes_shape[-1]), kernel("queries", classes_shape[-1])
        self.second = kernel("second", self.filters)
        self.gains, self.offsets = pair("gain", "ones"), pair("offset", "zeros")
        maps = tf.zeros([1, *classes_shape[1:]], self.compute_dtype)
        self.hidden.build(self._compared(maps, maps).shape)
        self.score.build((None, 8))

    def _block(self, x: tf.Tensor, number: int) -> tf.Tensor:
        x = x[:, 1:-1, 1:-1] if x.shape[1] > 5 else x
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        x = tf.nn.batch_normalization(x, mean, variance, self.offsets[number].value, self.gains[number].value, 1e-5)
        return tf.nn.relu(tf.nn.max_pool2d(x, 2, 2, "VALID") if x.shape[1] > 1 else x)

    def _compared(self, classes: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
        """Compares all pairs. A convolution of two joined maps is the sum of one of each, so no pair is ever joined."""
        pairs = convolve(queries, self.of_queries.value, 1)[:, None] + convolve(classes, self.of_classes.value, 1)
        x = self._block(tf.reshape(pairs, [-1, *pairs.shape[2:]]), 0)
        x = self._block(convolve(x, self.second.value, 1), 1)
        return tf.reshape(x, [x.shape[0], -1])

    def call(self, classes: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
        """Computes the logits [Q,N] of the relation scores, from maps [N,height,width,c] and [Q,height,width,c]."""
        return tf.reshape(self.score(self.hidden(self._compared(classes, queries))), [queries.shape[0], -1])
