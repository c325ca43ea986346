"""RAML's network: a representation module, and the attention-augmented output (AAO) module on its features.

In RAML the representation is frozen, so its features are computed once and the AAO module is all that runs here.
"""

from typing import Any

import keras
import tensorflow as tf

from metashot.models.aml import Dense, PointwiseConv, Prediction, task_dropout
from metashot.models.layers import Shape
from metashot.models.network import Network, as_vectors, drawn_key, is_statistic
from metashot.models.training_mode import noise_switched, seeds_from


class FeatureScale(keras.layers.Layer):
    """Subtracts `mean` and, unless `norm` is 0, scales each row to that length. Both come from the training split."""

    def build(self, x_shape: Shape) -> None:
        self.mean = self.add_weight(shape=x_shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.norm = self.add_weight(shape=(), initializer="zeros", trainable=False, name="norm")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x -= self.mean
        return tf.where(self.norm > 0, self.norm * tf.math.l2_normalize(x, -1), x)


class AaoModule(Network):
    """RAML's attention-augmented output module, for one task: channel attention, dropout and a classifier.

    The attention commutes with the spatial mean, so it takes vectors. Each equation is a method, which a subclass may
    override.
    """

    # `representation` is a backbone that trains with it, as under MAML on any backbone but conv4. With
    # `batch_statistics`, that one's batch norm uses those of the rows at hand. With no `way` it has no classifier.
    def __init__(
        self,
        way: int | None,
        dropout_rate: float,
        neck: str = "gate",
        representation: keras.Model | None = None,
        batch_statistics: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.way = way
        self.dropout_rate = dropout_rate
        self.neck = neck
        self.representation = representation
        self.batch_statistics = batch_statistics

    @property
    def body(self) -> keras.Model | None:
        return self.representation

    def build(self, rows_shape: Shape) -> None:
        width = (self.representation.output_shape if self.representation else rows_shape)[-1]
        assert width
        self.scale = FeatureScale(name="scale")
        self.attention = Dense(width, name="gate") if self.neck == "gate" else None
        self.pointwise = PointwiseConv(width, name="pointwise") if self.neck == "conv" else None
        self.classifier = Dense(self.way, name="classifier") if self.way else None
        for layer in (self.scale, self.attention, self.pointwise, self.classifier):
            if layer:
                layer.build((None, width))

    def mask(self, features: tf.Tensor) -> tf.Tensor:
        """Computes Eq. 2: from pooled features [n,d], their mask m [n,d]."""
        assert self.attention
        return tf.sigmoid(self.attention(features))

    def attend(self, features: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Computes γ_α of Eq. 1: the features under their mask."""
        return features * mask

    def call(
        self,
        rows: tf.Tensor,
        moments: list[tf.Tensor] | None = None,
        key: tf.Tensor | None = None,
        embedded: bool = False,
        training: bool | None = None,
    ) -> Prediction:
        """Takes one task's features [n,d]; or its images, if it has a representation and they are not `embedded`."""
        key = drawn_key(key, training)
        features = self.scale(rows if embedded else self.embed(rows, moments, key))
        probes = {}
        if self.attention:
            mask = self.mask(features)
            probes = {"gate_input": features, "gate": mask}
            features = self.attend(features, mask)
        if self.pointwise:
            features = self.pointwise(features)
        features = task_dropout(features, self.dropout_rate, key)
        return Prediction(self.classifier(features) if self.classifier else features, probes)

    def embed(self, rows: tf.Tensor, moments: list[tf.Tensor] | None = None, key: Any = None) -> tf.Tensor:
        if not self.representation:
            return rows
        return self._represent(rows, moments, self.batch_statistics and not moments, key)[0]

    def moments_of(self, images: tf.Tensor) -> list[tf.Tensor]:
        """Finds the batch's statistics.

        A running statistic moves linearly towards the batch's, so starting it at 0 and at 1 reveals that.
        """
        assert self.representation
        running = list(filter(is_statistic, self.representation.non_trainable_variables))
        _, from_zero = self._represent(images, list(map(tf.zeros_like, running)), True)
        _, from_one = self._represent(images, list(map(tf.ones_like, running)), True)
        return [tf.math.divide_no_nan(low, 1 - (high - low)) for low, high in zip(from_zero, from_one, strict=True)]

    def _represent(
        self, images: tf.Tensor, statistics: list[tf.Tensor] | None, batch_statistics: bool, key: Any = None
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the features, with `statistics` in place of the running ones; and those as they would have moved."""
        assert self.representation
        others = self.representation.non_trainable_variables
        given = [] if key is None else seeds_from(key, others)
        if statistics:
            given += zip(filter(is_statistic, others), statistics, strict=True)
        replaced = {id(variable): value for variable, value in given}
        values = [replaced.get(id(variable), variable.value) for variable in others]
        weights = [variable.value for variable in self.representation.trainable_variables]
        with noise_switched(self.representation, on=key is not None):
            features, moved = self.representation.stateless_call(weights, values, images, training=batch_statistics)
        return as_vectors(features), [new for new, old in zip(moved, others, strict=True) if is_statistic(old)]
