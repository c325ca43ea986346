"""Matrix products and convolutions: where the time goes, and the only arithmetic whose precision is a setting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from metashot.models.ops import kernel_gradient, winograd

_TAPS = [(top, left) for top in range(3) for left in range(3)]
_in_bfloat16 = False  # for the whole process, as TensorFlow's own switch for TF32 is


@contextmanager
def precision(name: str) -> Iterator[None]:
    """Sets float32, tf32 or bfloat16 for what is traced or run inside. Weights and sums stay in float32.

    It also sets Keras's global policy aside, which a caller may have changed for a model of their own.
    """
    global _in_bfloat16
    config = tf.config.experimental
    before = _in_bfloat16, config.tensor_float_32_execution_enabled()
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    _in_bfloat16 = name == "bfloat16"
    config.enable_tensor_float_32_execution(name != "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
        _in_bfloat16 = before[0]
        config.enable_tensor_float_32_execution(before[1])


def narrowed(x: tf.Tensor) -> tf.Tensor:
    """Casts a map to bfloat16 if that is the precision. Products keep their input's type, so it then stays so."""
    return tf.cast(x, tf.bfloat16) if _in_bfloat16 else x


def widened(x: tf.Tensor) -> tf.Tensor:
    """Casts a bfloat16 map back to float32, for sums."""
    return tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x


def _multiply(product: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    if not _in_bfloat16:
        return product(x, kernel)
    return tf.cast(product(narrowed(x), narrowed(kernel)), x.dtype)


def linear(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Computes x · kernel over the last axis, as one two-dimensional product: the fastest kind on a CPU."""
    product = _multiply(tf.matmul, tf.reshape(x, [-1, x.shape[-1]]), kernel)
    return tf.reshape(product, [*x.shape[:-1], kernel.shape[-1]])


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    if stride == 1 and winograd.is_faster(narrowed(x), kernel.shape):
        return tf.cast(winograd.convolve(narrowed(x), kernel), x.dtype)
    if kernel_gradient.is_faster(tf.TensorShape(x.shape), kernel.shape, stride):
        return _multiply(partial(kernel_gradient.convolve, stride=stride), x, kernel)
    return _multiply(lambda x, kernel: tf.nn.conv2d(x, kernel, stride, "SAME"), x, kernel)


# These two are each other's gradients. TensorFlow's own, of slices and pads, cannot be vectorised under XLA.
@tf.custom_gradient
def _unfold(x: tf.Tensor) -> Any:
    """Returns each position's 3×3 neighbourhood, side by side along the channels."""
    _, height, width, _ = x.shape
    padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return tf.concat([padded[:, top : top + height, left : left + width] for top, left in _TAPS], -1), _fold


@tf.custom_gradient
def _fold(patches: tf.Tensor) -> Any:
    taps = zip(tf.split(patches, len(_TAPS), -1), _TAPS, strict=True)
    placed = [tf.pad(tap, [[0, 0], [top, 2 - top], [left, 2 - left], [0, 0]]) for tap, (top, left) in taps]
    return tf.add_n(placed)[:, 1:-1, 1:-1], _unfold


def convolve_patches(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Convolves by 3×3 kernels as a matrix product, which takes a kernel for each task with no loop over tasks."""
    patches = _unfold(x)
    if stride == 2:  # TensorFlow pads an even length on the far side only
        patches = patches[:, 1 - x.shape[1] % 2 :: 2, 1 - x.shape[2] % 2 :: 2]
    return linear(patches, tf.reshape(kernel, [-1, kernel.shape[-1]]))
