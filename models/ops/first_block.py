"""The first block's convolution, pooling and batch statistics, without the map that lies between them.

That map is the network's largest by far. With so few input channels, writing it takes longer than computing it.
"""

from functools import reduce
from itertools import product

import tensorflow as tf

from metashot.models.ops import purpose
from metashot.models.ops.purpose import Purpose

_CORNERS = list(product(range(2), repeat=2))  # of a pooling window
_MOST_CHANNELS, _LEAST_NUMBERS = 3, 2_000_000  # a smaller map does not repay compiling


def is_faster(x_shape: tf.TensorShape, filters: int) -> bool:
    if purpose.current() is not Purpose.PREDICTING or not x_shape.is_fully_defined():
        return False
    count, height, width, channels = x_shape
    is_large = count * height * width * filters >= _LEAST_NUMBERS
    return is_large and channels <= _MOST_CHANNELS and height % 2 == width % 2 == 0


def _patches(x: tf.Tensor) -> tf.Tensor:
    """Returns the 4×4 pixels that each pooling window sees. `tf.image.extract_patches` takes six times as long."""
    channels = x.shape[-1]
    return tf.nn.conv2d(x, tf.reshape(tf.eye(16 * channels, dtype=x.dtype), [4, 4, channels, -1]), 2, "SAME")


@tf.function(jit_compile=True, autograph=False)
def _pooled(patches: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves and pools by sums of products, which XLA makes into one loop."""
    channels = kernel.shape[2]

    def at(top: int, left: int) -> tf.Tensor:
        return sum(
            patches[:, (4 * (top + row) + left + column) * channels + channel, None] * kernel[row, column, channel]
            for row, column, channel in product(range(3), range(3), range(channels))
        )

    return reduce(tf.maximum, (at(*corner) for corner in _CORNERS))


def _moments(patches: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes the moments. The map is linear in the patches, so its moments follow from their mean and covariance."""
    placed = [tf.pad(kernel, [[top, 1 - top], [left, 1 - left], [0, 0], [0, 0]]) for top, left in _CORNERS]
    by_corner = tf.reshape(tf.stack(placed), [len(_CORNERS), patches.shape[1], -1])
    centre = tf.reduce_mean(patches, 0, keepdims=True)
    centred = patches - centre
    covariance = tf.matmul(centred, centred, transpose_a=True) / patches.shape[0]
    mean, between_corners = tf.nn.moments(centre @ by_corner, [0, 1])
    return mean, between_corners + tf.reduce_sum(by_corner * (covariance @ by_corner), [0, 1]) / len(_CORNERS)


def convolve_pool_and_moments(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Computes `max_pool_and_moments` of a 3×3 convolution of x [n,height,width,c], whose sides are even."""
    patches = _patches(x)
    rows = tf.reshape(patches, [-1, patches.shape[-1]])
    pooled = _pooled.get_concrete_function(rows, kernel)(rows, kernel)
    return tf.reshape(pooled, [*patches.shape[:3], -1]), *_moments(rows, kernel)
