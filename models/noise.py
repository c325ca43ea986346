"""Dropout masks and Gaussian noise as pure functions of each task's key.

XLA's own generators cost more on a CPU than all of AWGIM's matrix products. Hashing a counter fuses
into the neighbouring arithmetic, and gives a task the same values in any batch.

A key is uint32 [B, 2]. Layers take `key=None` to mean evaluation: no dropout and no noise.
"""

import math
import zlib

import tensorflow as tf


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """Applies a bijective xorshift-multiply hash, with the constants of Wellons's lowbias32."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint32)
    return bits ^ tf.bitwise.right_shift(bits, 16)


def fork(key: tf.Tensor | None, name: str) -> tf.Tensor | None:
    """Returns the key of an independent stream. Each draw needs its own."""
    if key is None:
        return None
    return _mix(key ^ tf.constant(zlib.crc32(name.encode()), tf.uint32))


def random_bits(key: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Draws uniform uint32 of `shape`, whose first axis is the tasks."""
    per_task = [-1] + [1] * (len(shape) - 1)
    # A stride of its own keeps one stream from being a shifted copy of another.
    stride = tf.reshape(key[:, 0] | tf.constant(1, tf.uint32), per_task)
    start = tf.reshape(key[:, 1], per_task)
    counter = tf.cast(tf.reshape(tf.range(math.prod(shape[1:])), [1, *shape[1:]]), tf.uint32)
    return _mix(counter * stride + start)


def uniform(key: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Draws float32 values between 0 and 1, from 2^23 evenly spaced levels."""
    level = tf.cast(tf.cast(tf.bitwise.right_shift(random_bits(key, shape), 9), tf.int32), tf.float32)
    return (level + 0.5) * 2.0**-23


def dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None) -> tf.Tensor:
    if key is None or rate == 0:
        return x
    kept = random_bits(key, x.shape) >= tf.constant(int(rate * 2**32), tf.uint32)
    return x * tf.where(kept, tf.constant(1 / (1 - rate), x.dtype), tf.constant(0, x.dtype))


def normal_like(x: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Draws standard normal values, by the inverse distribution function."""
    return tf.cast(math.sqrt(2) * tf.math.erfinv(2 * uniform(key, x.shape) - 1), x.dtype)
