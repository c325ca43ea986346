"""The four-block ConvNet of MAML and AML."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from metashot.models.layers import Shape
from metashot.models.ops import first_block
from metashot.models.ops.batching import devices_of_a_batch, is_vectorized
from metashot.models.ops.pooling import max_pool_and_moments
from metashot.models.ops.products import convolve, convolve_patches, narrowed, widened

Moments = tuple[tf.Tensor, tf.Tensor]  # each channel's mean and variance
_EPSILON = 1e-3


def over_replicas(moments: Moments) -> Moments:
    """Turns the moments of each device's share of a batch into those of the whole. Gradients pass through."""
    if devices_of_a_batch() == 1:
        return moments
    context = tf.distribute.get_replica_context()
    mean, variance = moments
    whole_mean, mean_square = context.all_reduce("MEAN", [mean, variance + tf.square(mean)])
    return whole_mean, mean_square - tf.square(whole_mean)


class ConvBlock(keras.layers.Layer):
    """3×3 convolution, batch norm, ReLU and 2×2 max-pool; or, without `pool`, a stride of 2.

    With `padded`, pooling keeps an odd last row and column.

    It keeps no running statistics. It normalises with the `moments` given, else with the batch's own: with
    `shared_batch`, those of all devices' images together.
    """

    def __init__(self, filters: int, pool: bool, gain: bool, padded: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.pool, self.has_gain = filters, pool, gain
        self.padded = padded

    def build(self, x_shape: Shape) -> None:
        # No bias: batch norm would cancel it.
        self.kernel = self.add_weight(
            shape=(3, 3, x_shape[-1], self.filters), initializer="glorot_uniform", name="kernel"
        )
        self.offset = self.add_weight(shape=(self.filters,), initializer="zeros", name="offset")
        if self.has_gain:
            self.gain = self.add_weight(shape=(self.filters,), initializer="ones", name="gain")

    def _halved_and_moments(self, x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        if self.pool and first_block.is_faster(x.shape, self.filters):
            return first_block.convolve_pool_and_moments(x, kernel)
        x = (convolve_patches if is_vectorized() else convolve)(narrowed(x), kernel, 1 if self.pool else 2)
        if self.pool:
            return max_pool_and_moments(x, self.padded)
        x = widened(x)
        return x, *tf.nn.moments(x, [0, 1, 2])

    def call(
        self, x: tf.Tensor, moments: Moments | None = None, shared_batch: bool = False
    ) -> tuple[tf.Tensor, Moments]:
        # Pooling first leaves a quarter as much to normalise. That is exact while batch norm is increasing,
        # so a negative gain's sign moves into the kernel.
        kernel, gain, sign = self.kernel.value, 1.0, 1.0
        if self.has_gain:
            sign = tf.where(self.gain.value < 0, -tf.ones_like(self.gain), tf.ones_like(self.gain))
            kernel, gain = kernel * sign, self.gain * sign
        x, mean, variance = self._halved_and_moments(x, kernel)
        if shared_batch:
            mean, variance = over_replicas((mean, variance))
        if moments:
            mean, variance = moments[0] * sign, moments[1]
        scale = gain * tf.math.rsqrt(variance + _EPSILON)
        return tf.nn.relu(x * scale + (self.offset - mean * scale)), (mean * sign, variance)

    def frozen(self, x: tf.Tensor, moments: Moments) -> tf.Tensor:
        """Computes `call` with batch norm folded into the kernel, for a block that pools and has a gain."""
        mean, variance = moments
        scale = self.gain * tf.math.rsqrt(variance + _EPSILON)
        pooled = tf.nn.max_pool2d(convolve(x, self.kernel * scale, 1), 2, 2, "SAME" if self.padded else "VALID")
        return tf.nn.relu(pooled + (self.offset - mean * scale))


class ConvNet(keras.layers.Layer):
    def __init__(self, filters: int, pool: bool, gain: bool, padded: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pool, self.padded = pool, padded
        self.blocks = [ConvBlock(filters, pool, gain, padded, name=f"block{number}") for number in range(1, 5)]

    def positions(self, height: int, width: int) -> int:
        """Counts how many positions of the last map reach the output layer. A strided network's count by their mean."""
        if not self.pool:
            return 1
        rounded = math.ceil if self.padded else math.floor
        return rounded(height / 16) * rounded(width / 16)

    def build(self, x_shape: Shape) -> None:
        for block in self.blocks:
            block.build(x_shape)
            x_shape = (*x_shape[:-1], block.filters)

    def call(
        self, x: tf.Tensor, moments: Sequence[Moments] | None = None, shared_batch: bool = False
    ) -> tuple[tf.Tensor, list[Moments]]:
        """Returns the feature map, and the moments that each block used."""
        used = []
        for index, block in enumerate(self.blocks):
            x, block_moments = block(x, moments=moments[index] if moments else None, shared_batch=shared_batch)
            used.append(block_moments)
        return x, used
