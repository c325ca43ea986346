"""AML's network, Eq. 1 and 2 of its paper: a CNN, channel attention, and a classifier. It sees one task at a time.

Without the attention it is MAML's stock network. Keras's `stateless_call` runs it on weights that are passed in.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from metashot.models.backbones.convnet import ConvNet, Moments
from metashot.models.layers import Shape
from metashot.models.network import Network, drawn_key
from metashot.models.noise import dropout, fork
from metashot.models.ops.products import linear


class Dense(keras.layers.Layer):
    """A dense layer. Its kernel starts as Glorot's, or with a normal `deviation` if one is given."""

    def __init__(self, units: int, deviation: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.deviation = deviation

    def build(self, x_shape: Shape) -> None:
        start = keras.initializers.RandomNormal(stddev=self.deviation) if self.deviation else "glorot_uniform"
        self.kernel = self.add_weight(shape=(x_shape[-1], self.units), initializer=start, name="kernel")
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return linear(x, self.kernel) + self.bias


class ChannelAttention(Dense):
    """The gate, Eq. 2: from features γ [n,height,width,c] to their mask m [n,1,1,c]."""

    def call(self, features: tf.Tensor) -> tf.Tensor:
        pooled = tf.reduce_mean(features, [1, 2], keepdims=True)  # γ'
        return tf.sigmoid(super().call(pooled))


class PointwiseConv(Dense):
    """What OML has in the gate's place: as many parameters, and no attention."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(super().call(x))


def task_dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None) -> tf.Tensor:
    """Applies dropout on one task's rows; `key` is that task's, [2]."""
    return x if key is None else dropout(x[None], rate, fork(key[None], "classifier"))[0]


class Prediction(NamedTuple):
    logits: tf.Tensor  # [n,N]
    probes: dict[str, tf.Tensor]  # inner values worth a histogram


class AmlNetwork(Network):
    """AML's network, for one task: four convolutional blocks, channel attention and a classifier.

    Each equation is a method, which a subclass may override.
    """

    # `neck` is "gate" (AML), "conv" (OML) or "none" (MAML). A CNN that does not pool ends in a spatial mean.
    # With no `way` it has no classifier, and gives the features in the place of the logits.
    attention_class: type[Dense] = ChannelAttention
    batch_statistics = True  # its batch norm uses those of the rows at hand

    def __init__(
        self,
        way: int | None,
        filters: int,
        pool: bool,
        gain: bool,
        neck: str,
        dropout_rate: float,
        padded: bool = False,
        output_deviation: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.dropout_rate = dropout_rate
        self.cnn = ConvNet(filters, pool, gain, padded, name="convnet")
        self.attention = self.attention_class(filters, name="gate") if neck == "gate" else None
        self.pointwise = PointwiseConv(filters, name="pointwise") if neck == "conv" else None
        self.classifier = Dense(way, output_deviation, name="classifier") if way else None

    @property
    def body(self) -> keras.Layer:
        return self.cnn

    def build(self, images_shape: Any) -> None:
        self.cnn.build(images_shape)
        if neck := self.attention or self.pointwise:
            neck.build((None, self.filters))
        if self.classifier:
            positions = self.cnn.positions(images_shape[1], images_shape[2])
            self.classifier.build((None, positions * self.filters))

    def moments_of(self, images: tf.Tensor) -> list[Moments]:
        return self.cnn(tf.cast(images, self.compute_dtype) / 255)[1]

    def embed(self, images: tf.Tensor, moments: Sequence[Moments] | None = None, key: Any = None) -> tf.Tensor:
        return self.cnn(tf.cast(images, self.compute_dtype) / 255, moments=moments)[0]

    def mask(self, features: tf.Tensor) -> tf.Tensor:
        """Computes Eq. 2: from the features γ [n,height,width,c], their mask m [n,1,1,c]."""
        assert self.attention
        return self.attention(features)

    def attend(self, features: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Computes γ_α of Eq. 1: the features under their mask."""
        return features * mask

    def call(
        self,
        images: tf.Tensor,
        moments: Sequence[Moments] | None = None,
        key: tf.Tensor | None = None,
        embedded: bool = False,
        training: bool | None = None,
    ) -> Prediction:
        """Computes Eq. 1.

        `images` are uint8 [n,height,width,channels], or with `embedded` their maps. `key` is one task's.
        """
        features = images if embedded else self.embed(images, moments)  # γ
        probes = {}
        if self.attention:
            mask = self.mask(features)
            probes = {"gate_input": features, "gate": mask}
            features = self.attend(features, mask)
        if self.pointwise:
            features = self.pointwise(features)
        rows = tf.reshape(features, [features.shape[0], -1]) if self.cnn.pool else tf.reduce_mean(features, [1, 2])
        rows = task_dropout(rows, self.dropout_rate, drawn_key(key, training))
        return Prediction(self.classifier(rows) if self.classifier else rows, probes)
