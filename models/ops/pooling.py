"""2×2 max-pooling and batch statistics as one operation, with first and second derivatives by hand.

Left to automatic differentiation, these take about ten passes over the largest tensors of the
network, and cost as much as its convolutions. Here each direction is one or two fused passes.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from metashot.models.ops import purpose
from metashot.models.ops.products import widened

_NUMBERS_WORTH_COMPILING = 1_000_000  # for the few hundred passes of a test


def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles with XLA, out of sight of any tape, which would make it return every intermediate."""
    compiled = tf.function(function, jit_compile=True, autograph=False)

    @functools.wraps(function)
    def call(*tensors: tf.Tensor) -> Any:
        tensors = tuple(map(tf.stop_gradient, tensors))
        if tf.executing_eagerly():  # a single pass is over before it could be compiled
            return function(*tensors)
        return compiled.get_concrete_function(*tensors)(*tensors)

    return call


def _corners(x: tf.Tensor) -> list[tf.Tensor]:
    """Returns the four members of each window. An odd last row or column is in no window."""
    images, height, width, channels = x.shape
    even = x[:, : height // 2 * 2, : width // 2 * 2]
    windows = tf.reshape(even, [images, height // 2, 2, width // 2, 2, channels])
    return [windows[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


def _channel_mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.reshape(x, [-1, x.shape[-1]]), 0)


@_fused
def _forward(x: tf.Tensor) -> tuple[tf.Tensor, ...]:
    x = widened(x)
    a, b, c, d = _corners(x)
    top, bottom = tf.maximum(a, b), tf.maximum(c, d)
    # Of equal values the first wins, so flat backgrounds get one gradient a window, as in TensorFlow's op.
    winner = tf.cast(tf.where(top >= bottom, tf.where(a >= b, 0, 1), tf.where(c >= d, 2, 3)), tf.int8)
    mean = _channel_mean(x)
    return tf.maximum(top, bottom), mean, _channel_mean(tf.square(x - mean)), winner


@_fused
def _backward(
    x: tf.Tensor, mean: tf.Tensor, winner: tf.Tensor, d_pooled: tf.Tensor, d_mean: tf.Tensor, d_variance: tf.Tensor
) -> tf.Tensor:
    images, height, width, channels = x.shape
    corner = tf.reshape(tf.constant([0, 1, 2, 3], tf.int8), [2, 1, 2, 1])
    routed = tf.where(winner[:, :, None, :, None] == corner, d_pooled[:, :, None, :, None], tf.zeros([], mean.dtype))
    routed = tf.reshape(routed, [images, height // 2 * 2, width // 2 * 2, channels])
    routed = tf.pad(routed, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]])
    count = images * height * width
    return tf.cast(routed + d_mean / count + (widened(x) - mean) * (2 * d_variance / count), x.dtype)


@_fused
def _backward_of_backward(
    x: tf.Tensor, mean: tf.Tensor, winner: tf.Tensor, d_variance: tf.Tensor, upstream: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Returns the gradients of `_backward` for x (through the mean too), d_pooled, d_mean and d_variance."""
    upstream = widened(upstream)
    a, b, c, d = _corners(upstream)
    upstream_mean = _channel_mean(upstream)
    return (
        tf.cast((upstream - upstream_mean) * (2 * d_variance / x.shape[:3].num_elements()), x.dtype),
        tf.where(winner < 2, tf.where(winner == 0, a, b), tf.where(winner == 2, c, d)),
        upstream_mean,
        2 * _channel_mean(upstream * (widened(x) - mean)),
    )


@tf.custom_gradient
def _with_derivatives(x: tf.Tensor) -> Any:
    pooled, mean, variance, winner = _forward(x)

    @tf.custom_gradient
    def gradient(x: tf.Tensor, d_pooled: tf.Tensor, d_mean: tf.Tensor, d_variance: tf.Tensor) -> Any:
        d_x = _backward(x, mean, winner, d_pooled, d_mean, d_variance)
        return d_x, lambda upstream: _backward_of_backward(x, mean, winner, d_variance, upstream)

    def first_order(*upstreams: tf.Tensor | None) -> tf.Tensor:
        outputs = zip(upstreams, (pooled, mean, variance), strict=True)
        return gradient(x, *(tf.zeros_like(output) if given is None else given for given, output in outputs))

    return (pooled, mean, variance), first_order


def _padded_with_derivatives(x: tf.Tensor) -> Any:
    _, height, width, _ = x.shape
    if height % 2 == 0 and width % 2 == 0:
        return _with_derivatives(x)
    even = x
    if height % 2:  # a repeated row changes no maximum
        even = tf.concat([even, even[:, -1:]], 1)
    if width % 2:
        even = tf.concat([even, even[:, :, -1:]], 2)
    pooled, _, _ = _with_derivatives(even)
    mean, variance = tf.nn.moments(widened(x), [0, 1, 2])
    return pooled, mean, variance


def max_pool_and_moments(x: tf.Tensor, padded: bool = False) -> Any:
    """Returns the pooled map of x [n,height,width,c], and each channel's mean and variance before pooling.

    With `padded`, an odd last row or column has windows of its own, so that 7×7 becomes 4×4.
    """
    if purpose.is_testing() and x.shape.num_elements() < _NUMBERS_WORTH_COMPILING:
        x = widened(x)
        return tf.nn.max_pool2d(x, 2, 2, "SAME" if padded else "VALID"), *tf.nn.moments(x, [0, 1, 2])
    return _padded_with_derivatives(x) if padded else _with_derivatives(x)
