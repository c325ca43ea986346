"""A 3×3 convolution with up to a quarter of the multiplications, by Winograd's transform (Lavin and Gray, 2016).

It is made of matrix products alone, so TensorFlow's gradients are as cheap as it is.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from metashot.models.ops import purpose
from metashot.models.ops.purpose import Purpose
from metashot.utils.runtime import has_avx512

_POINTS = (0, 1, -1, 2, -0.5, -2)  # where the polynomials are evaluated, besides infinity; small ones round less
_LARGEST_TILE, _LARGEST_TILE_IN_BFLOAT16 = len(_POINTS) - 1, 4
# Outside these limits, the transforms cost more than they save. The faster a product is, the wider a map must be.
_LEAST_CHANNELS, _LEAST_WIDE_CHANNELS, _LEAST_POSITIONS = 64, 128, 256
_SIDE_TO_TEST, _SIDE_TO_TRAIN, _SIDE_TO_TRAIN_WITH_AVX512 = 16, 48, 24


class _Transforms(NamedTuple):
    """Along one side of a map, which is cut into `tiles` that are each evaluated at `points`."""

    points: int
    tiles: int
    of_input: np.ndarray  # [points·tiles,side]
    of_kernel: np.ndarray  # [points,3]
    to_output: np.ndarray  # [side,points·tiles]


@cache
def _transforms(side: int, largest_tile: int) -> _Transforms:
    tiles = -(-side // largest_tile)
    tile = -(-side // tiles)
    points = tile + 2

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])

    # The fractions go to the kernel's side, which is in float32. What is left is exact even in bfloat16.
    interpolation = np.linalg.inv(evaluation(points)).T
    fractions = np.append(interpolation[:-1, -2], 1)[:, None]
    of_input, to_output = np.zeros((points, tiles, tiles * tile + 2)), np.zeros((tiles * tile, points, tiles))
    for number in range(tiles):
        start = number * tile
        of_input[:, number, start : start + points] = interpolation / fractions
        to_output[start : start + tile, :, number] = evaluation(tile).T
    without_padding = of_input[..., 1 : side + 1].reshape(-1, side)
    return _Transforms(points, tiles, without_padding, evaluation(3) * fractions, to_output[:side].reshape(side, -1))


def is_faster(x: tf.Tensor, kernel_shape: tf.TensorShape) -> bool:
    """Says whether it beats oneDNN's convolution on this CPU. In bfloat16 it rounds more, so only training takes it."""
    shape = tf.TensorShape(x.shape)
    if not shape.is_fully_defined() or kernel_shape[:2] != (3, 3):
        return False
    count, height, width, channels = shape
    if not 2 < height == width or count * height * width < _LEAST_POSITIONS:
        return False
    if purpose.current() is Purpose.TRAINING:
        least_channels = _LEAST_WIDE_CHANNELS if x.dtype == tf.bfloat16 else _LEAST_CHANNELS
        return channels >= least_channels and height <= (_SIDE_TO_TRAIN_WITH_AVX512 if has_avx512() else _SIDE_TO_TRAIN)
    if purpose.is_testing() and x.dtype != tf.bfloat16:
        return channels >= (_LEAST_WIDE_CHANNELS if has_avx512() else _LEAST_CHANNELS) and height <= _SIDE_TO_TEST
    return False


def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves square maps [n,side,side,channels], with a stride of 1 and padding that keeps their size."""
    count, side, _, channels = x.shape
    filters = kernel.shape[-1]
    largest_tile = _LARGEST_TILE_IN_BFLOAT16 if x.dtype == tf.bfloat16 else _LARGEST_TILE
    points, tiles, of_input, of_kernel, to_output = _transforms(side, largest_tile)
    length = points * tiles
    of_input, to_output = tf.constant(of_input, x.dtype), tf.constant(to_output, x.dtype)

    kernel = tf.cast(tf.constant(np.kron(of_kernel, of_kernel), kernel.dtype) @ tf.reshape(kernel, [9, -1]), x.dtype)
    x = tf.reshape(tf.transpose(x, [1, 2, 0, 3]), [side, -1])
    x = of_input @ tf.reshape(of_input @ x, [length, side, -1])
    x = tf.reshape(x, [points, tiles, points, tiles * count, channels])
    y = x @ tf.reshape(kernel, [points, 1, points, channels, filters])
    y = to_output @ tf.reshape(to_output @ tf.reshape(y, [length, length, -1]), [length, -1])
    return tf.transpose(tf.reshape(y, [side, side, count, filters]), [2, 0, 1, 3])
