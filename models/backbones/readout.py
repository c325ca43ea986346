"""What makes a pre-trained network's features serve new classes better, at no cost in training."""

import keras
import numpy as np
import tensorflow as tf

from metashot.models.layers import Shape
from metashot.models.network import as_vectors

_SMALL = 1e-4


def _root_of_mean(plain: tf.Tensor, mirrored: tf.Tensor) -> tf.Tensor:
    """Takes the root of two views' mean, with the sign kept, and a finite slope at zero."""
    mean = as_vectors(plain + mirrored) / 2
    return mean * tf.math.rsqrt(tf.abs(mean) + _SMALL)


@keras.saving.register_keras_serializable("metashot")
class Readout(keras.layers.Layer):
    """Averages the features of an image and its mirror image, takes square roots, and standardises them.

    The few channels that the training classes needed most then no longer drown the rest (Luo et al., 2022).
    """

    def build(self, plain_shape: Shape, mirrored_shape: Shape) -> None:
        self.mean = self.add_weight(shape=plain_shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape=plain_shape[-1:], initializer="ones", trainable=False, name="scale")

    def call(self, plain: tf.Tensor, mirrored: tf.Tensor) -> tf.Tensor:
        return (_root_of_mean(plain, mirrored) - self.mean) * self.scale

    def adapt(self, plain: np.ndarray, mirrored: np.ndarray) -> None:
        """Takes its statistics from the features [n,d] of images of the training classes."""
        mean, variance = tf.nn.moments(_root_of_mean(tf.constant(plain), tf.constant(mirrored)), [0])
        self.mean.assign(mean)
        self.scale.assign(tf.math.rsqrt(variance + _SMALL))

    def compute_output_shape(self, plain_shape: Shape, mirrored_shape: Shape) -> Shape:
        return None, plain_shape[-1]


def with_readout(network: keras.Model) -> keras.Model:
    images = keras.Input(network.input_shape[1:], dtype="uint8")
    return keras.Model(images, Readout(name="readout")(network(images), network(keras.ops.flip(images, 2))))
