"""The building blocks of AWGIM and LEO."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import tensorflow as tf

from metashot.models.noise import dropout, fork
from metashot.models.ops.products import linear

Shape = tuple[int | None, ...]


def class_means(x: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    """Averages rows [B,S,c] by class into [B,N,c]. `members` is the labels, one-hot: [B,S,N]."""
    shots = tf.maximum(tf.reduce_sum(members, 1, keepdims=True), 1e-12)  # a class with no row gets zeros
    return tf.matmul(members / shots, x, transpose_a=True)


def gaussian_scale(raw: tf.Tensor, at_zero: float) -> tf.Tensor:
    """Returns a standard deviation from a layer's output."""
    return tf.maximum(tf.exp(raw) - 1 + at_zero, 1e-10)


class Mlp(keras.layers.Layer):
    """Dropout once on the input, ReLU after hidden layers, a linear output, no biases."""

    def __init__(self, widths: Sequence[int], dropout_rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.widths, self.dropout_rate = tuple(widths), dropout_rate

    def build(self, input_shape: Shape) -> None:
        self.kernels = [
            self.add_weight(shape=shape, initializer="glorot_uniform", name=f"kernel{index}")
            for index, shape in enumerate(pairwise((input_shape[-1], *self.widths)))
        ]

    def call(self, x: tf.Tensor, key: tf.Tensor | None = None) -> tf.Tensor:
        x = dropout(x, self.dropout_rate, fork(key, self.name))
        for kernel in self.kernels[:-1]:
            x = tf.nn.relu(linear(x, kernel))
        return linear(x, self.kernels[-1])


class TaskNorm(keras.layers.Layer):
    """Layer norm over a task's tokens and channels together, or with `per_token` over channels alone."""

    def build(self, input_shape: Shape) -> None:
        self.gain = self.add_weight(shape=input_shape[-1:], initializer="ones", name="gain")
        self.offset = self.add_weight(shape=input_shape[-1:], initializer="zeros", name="offset")

    def call(self, x: tf.Tensor, per_token: bool = False) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [2] if per_token else [1, 2], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-12) * self.gain + self.offset


class AttentionBlock(keras.layers.Layer):
    """Multi-head attention (Eq. 14 to 17), then a feed-forward layer; each with a residual and a norm."""

    def __init__(self, width: int, heads: int, dropout_rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.head_width = heads, width // heads
        self.norm1 = TaskNorm(name="norm1")
        self.feed_forward = Mlp([2 * width, width], dropout_rate, name="feed_forward")
        self.norm2 = TaskNorm(name="norm2")

    def build(self, q_shape: Shape) -> None:
        width = self.heads * self.head_width

        def head_kernels(name: str, *shape: int) -> keras.Variable:
            initializer = keras.initializers.RandomNormal(stddev=width**-0.5)
            return self.add_weight(shape=(self.heads, *shape), initializer=initializer, name=name)

        self.query_kernel = head_kernels("query", width, self.head_width)
        self.key_kernel = head_kernels("key", width, self.head_width)
        self.value_kernel = head_kernels("value", width, self.head_width)
        self.output_kernel = head_kernels("output", self.head_width, width)
        for layer in (self.norm1, self.feed_forward, self.norm2):
            layer.build(q_shape)

    def _project(self, x: tf.Tensor, kernels: tf.Tensor) -> tf.Tensor:
        side_by_side = tf.reshape(tf.transpose(kernels, [1, 0, 2]), [x.shape[-1], -1])
        return tf.reshape(linear(x, side_by_side), [*x.shape[:2], self.heads, self.head_width])

    def attention(self, q: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        """Computes the attention [B,heads,q,k], which sums to 1 over k."""
        scores = tf.einsum("bqhc,bkhc->bhqk", self._project(q, self.query_kernel), self._project(k, self.key_kernel))
        return tf.nn.softmax(scores * self.head_width**-0.5)

    def call(
        self, q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, key: tf.Tensor | None = None, per_token: bool = False
    ) -> tf.Tensor:
        heads = tf.einsum("bhqk,bkhc->bqhc", self.attention(q, k), self._project(v, self.value_kernel))
        attended = linear(tf.reshape(heads, q.shape), tf.reshape(self.output_kernel, [-1, q.shape[-1]]))
        x = self.norm1(q + attended, per_token=per_token)
        return self.norm2(x + self.feed_forward(x, key=fork(key, self.name)), per_token=per_token)
