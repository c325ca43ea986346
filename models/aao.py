"""RAML's attention-augmented output (AAO) module, on a frozen backbone's features."""

from typing import Any

import keras
import tensorflow as tf

from .aml import Affine, Prediction, task_dropout
from .layers import Shape


class FeatureScale(keras.layers.Layer):
    """Subtracts `mean` and, unless `norm` is 0, scales each row to that length. Both come from the training split."""

    def build(self, x_shape: Shape) -> None:
        self.mean = self.add_weight(shape=x_shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.norm = self.add_weight(shape=(), initializer="zeros", trainable=False, name="norm")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x -= self.mean
        return tf.where(self.norm > 0, self.norm * tf.math.l2_normalize(x, -1), x)


class AaoModule(keras.Model):
    """Gate, multiply, dropout, dense. The gate commutes with the spatial mean, so pooled features are exact."""

    def __init__(self, way: int, width: int, dropout_rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout_rate = dropout_rate
        self.scale = FeatureScale(name="scale")
        self.gate = Affine(width, name="gate")
        self.classifier = Affine(way, name="classifier")

    def build(self, features_shape: Shape) -> None:
        for layer in (self.scale, self.gate, self.classifier):
            layer.build(features_shape)

    def call(self, features: tf.Tensor, moments: None = None, key: tf.Tensor | None = None) -> Prediction:
        """One task's features [n,d]. No row sees another, so there are no `moments`."""
        x = self.scale(features)
        gate = tf.sigmoid(self.gate(x))
        return Prediction(
            self.classifier(task_dropout(x * gate, self.dropout_rate, key)), [], {"gate_input": x, "gate": gate}
        )
