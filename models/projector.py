"""A hidden layer that only pre-training uses."""

from typing import Any

import keras
import tensorflow as tf

from metashot.models.backbones.representations import BatchNorm, Conv
from metashot.models.layers import Shape


class Projector(keras.layers.Layer):
    """It fits the training classes in the features' place, so that those stay general (Wang et al., 2022)."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conv, self.norm = Conv(units, 1, name="conv"), BatchNorm(name="norm")

    def build(self, x_shape: Shape) -> None:
        self.conv.build(x_shape)
        self.norm.build((self.conv.filters,))

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        hidden = self.norm(self.conv(x[:, None, None], training=training), training=training)
        return tf.nn.relu(hidden[:, 0, 0])
