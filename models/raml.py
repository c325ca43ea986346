"""RAML's attention-augmented output (AAO) module, on any backbone's features."""

from typing import Any

import keras
import tensorflow as tf

from metashot.models.aml import Affine, PointwiseConv, Prediction, task_dropout
from metashot.models.layers import Shape
from metashot.models.network import Network, as_vectors, drawn_key, is_statistic


class FeatureScale(keras.layers.Layer):
    """Subtracts `mean` and, unless `norm` is 0, scales each row to that length. Both come from the training split."""

    def build(self, x_shape: Shape) -> None:
        self.mean = self.add_weight(shape=x_shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.norm = self.add_weight(shape=(), initializer="zeros", trainable=False, name="norm")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x -= self.mean
        return tf.where(self.norm > 0, self.norm * tf.math.l2_normalize(x, -1), x)


class AaoModule(Network):
    """Gate, multiply, dropout, dense. The gate commutes with the spatial mean, so pooled features are exact.

    `body` is a backbone that trains with it. With `batch_statistics`, its batch norm uses those of the rows at hand.
    """

    def __init__(
        self,
        way: int,
        dropout_rate: float,
        neck: str = "gate",
        body: keras.Model | None = None,
        batch_statistics: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.way, self.dropout_rate, self.neck = way, dropout_rate, neck
        self.body, self.batch_statistics = body, batch_statistics

    def build(self, rows_shape: Shape) -> None:
        width = (self.body.output_shape if self.body else rows_shape)[-1]
        assert width
        self.scale = FeatureScale(name="scale")
        self.gate = Affine(width, name="gate") if self.neck == "gate" else None
        self.pointwise = PointwiseConv(width, name="pointwise") if self.neck == "conv" else None
        self.classifier = Affine(self.way, name="classifier")
        parts: list[Any] = [self.scale, self.gate, self.pointwise, self.classifier]
        for layer in filter(None, parts):
            layer.build((None, width))

    def _run_body(self, images: tf.Tensor, statistics: list[tf.Tensor] | None, training: bool) -> tuple[Any, Any]:
        """With these in place of its running statistics. It returns them as they have moved, and changes none."""
        assert self.body
        given, others = iter(statistics or ()), self.body.non_trainable_variables
        values = [next(given) if statistics and is_statistic(variable) else variable.value for variable in others]
        weights = [variable.value for variable in self.body.trainable_variables]
        features, moved = self.body.stateless_call(weights, values, images, training=training)
        return as_vectors(features), [new for new, old in zip(moved, others, strict=True) if is_statistic(old)]

    def moments_of(self, images: tf.Tensor) -> list[tf.Tensor]:
        """A running statistic moves linearly towards the batch's, so starting it at 0 and at 1 reveals that."""
        running = list(filter(is_statistic, self.body.non_trainable_variables)) if self.body else []
        zero, one = (
            self._run_body(images, list(map(fill, running)), True)[1] for fill in (tf.zeros_like, tf.ones_like)
        )
        return [tf.math.divide_no_nan(low, 1 - (high - low)) for low, high in zip(zero, one, strict=True)]

    def embed(self, rows: tf.Tensor, moments: list[tf.Tensor] | None = None) -> tf.Tensor:
        return self._run_body(rows, moments, self.batch_statistics and not moments)[0] if self.body else rows

    def call(
        self,
        rows: tf.Tensor,
        moments: list[tf.Tensor] | None = None,
        key: tf.Tensor | None = None,
        embedded: bool = False,
        training: bool | None = None,
    ) -> Prediction:
        """One task's features [n,d]; or its images, if there is a body and they are not yet `embedded`."""
        x, probes = self.scale(rows if embedded else self.embed(rows, moments)), {}
        if self.gate:
            probes = {"gate_input": x, "gate": tf.sigmoid(self.gate(x))}
            x *= probes["gate"]
        if self.pointwise:
            x = self.pointwise(x)
        return Prediction(self.classifier(task_dropout(x, self.dropout_rate, drawn_key(key, training))), probes)
