"""Pillow's resizing as a graph. It is two matrix products, since no converter has TensorFlow's own operation."""

import math

import tensorflow as tf

from metashot.data.pixels.decoding import Crop, PixelFormat

_GREY_WEIGHTS = (0.299, 0.587, 0.114)


def _sinc(x: tf.Tensor) -> tf.Tensor:
    angle = math.pi * tf.maximum(x, 1e-6)
    return tf.sin(angle) / angle


def _weights(kernel: str, offset: tf.Tensor) -> tf.Tensor:
    gap = tf.abs(offset)
    if kernel == "lanczos":
        return _sinc(gap) * _sinc(gap / 3) * tf.cast(gap < 3, tf.float32)
    if kernel == "bicubic":
        far = tf.minimum(gap, 2.0)
        return tf.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, ((2.5 - 0.5 * far) * far - 4) * far + 2)
    return tf.nn.relu(1 - gap) if kernel == "bilinear" else tf.cast((offset > -0.5) & (offset <= 0.5), tf.float32)


def _matrix(length: tf.Tensor, shortest: tf.Tensor, size: int, crop: Crop) -> tf.Tensor:
    """Builds the matrix [size,length] that resizes and crops one side."""
    resized, margin = tf.constant(float(size)), tf.constant(0.0)
    if crop.fraction:
        resized = tf.cast(int(size / crop.fraction) * length // shortest, tf.float32)
        margin = (tf.round if crop.rounds_margin else tf.floor)((resized - size) / 2)
    step = tf.cast(length, tf.float32) / resized
    centres = (tf.range(size, dtype=tf.float32)[:, None] + 0.5 + margin) * step
    weights = _weights(crop.filter, (tf.cast(tf.range(length), tf.float32) + 0.5 - centres) / tf.maximum(step, 1.0))
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _rounded(levels: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(tf.floor(levels + 0.5), 0, 255)


def to_pixels(image: tf.Tensor, wanted: PixelFormat) -> tf.Tensor:
    """Computes `decoding.to_pixels` of uint8 RGB [height,width,3]. It differs by rounding only."""
    size, channels, height, width = wanted.size, wanted.channels, tf.shape(image)[0], tf.shape(image)[1]
    down, across = (_matrix(side, tf.minimum(height, width), size, wanted.framing) for side in (height, width))
    planes = tf.cast(tf.transpose(image, [0, 2, 1]), tf.float32)
    if channels == 1:
        planes = _rounded(tf.reduce_sum(planes * tf.constant(_GREY_WEIGHTS)[:, None], 1))
    narrow = _rounded(tf.matmul(tf.reshape(planes, [-1, width]), tf.transpose(across)))
    pixels = _rounded(down @ tf.reshape(narrow, [-1, channels * size]))
    pixels = tf.transpose(tf.reshape(pixels, [size, channels, size]), [0, 2, 1])
    return tf.cast(255 - pixels if wanted.inverted else pixels, tf.uint8)
