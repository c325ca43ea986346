"""Guards the models that users call themselves, which take pixels from 0 to 255."""

from typing import Any

import keras
import tensorflow as tf

from metashot.utils.errors import UserError

_WRONG_SCALE = (
    "This model takes pixels from 0 to 255, and was given floats from 0 to 1, or outside that range. "
    "Give the images as uint8, with no scaling or standardising."
)


def as_bytes(images: tf.Tensor) -> tf.Tensor:
    """Casts images to uint8, and refuses scaled ones, which that would turn black."""
    if not images.dtype.is_floating:
        return tf.cast(images, tf.uint8)
    images = tf.round(tf.cast(images, tf.float32) * 100) / 100  # resizing leaves rounding errors past the ends
    most = tf.reduce_max(images)
    is_in_bytes = (tf.reduce_min(images) >= 0) & (most <= 255) & ((most > 1) | (most == 0))
    if tf.executing_eagerly() and not is_in_bytes:
        raise UserError(_WRONG_SCALE)
    with tf.control_dependencies([tf.debugging.Assert(is_in_bytes, [_WRONG_SCALE])]):
        return tf.cast(tf.round(images), tf.uint8)


@keras.saving.register_keras_serializable("metashot")
class AsBytes(keras.layers.Layer):
    def call(self, images: tf.Tensor) -> tf.Tensor:
        return as_bytes(images)

    def compute_output_spec(self, images: Any) -> keras.KerasTensor:
        return keras.KerasTensor(images.shape, "uint8")


def with_checked_pixels(backbone: keras.Model) -> keras.Model:
    """Refuses scaled pixels. Keras would cast floats to a backbone's uint8 without a word."""
    images = keras.Input(backbone.input_shape[1:])
    return keras.Model(images, backbone(AsBytes()(images)), name=backbone.name)
