"""AML's network: a ConvNet, channel attention, and an output layer. It sees one task's images at a time.

Keras's `stateless_call` runs any of these layers on weights passed in.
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


class Affine(keras.layers.Layer):
    """A dense layer. Its kernel starts as Glorot's, or with a normal `deviation` if one is given."""

    def __init__(self, units: int, deviation: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.deviation = units, deviation

    def build(self, x_shape: Shape) -> None:
        start = keras.initializers.RandomNormal(stddev=self.deviation) if self.deviation else "glorot_uniform"
        self.kernel = self.add_weight(shape=(x_shape[-1], self.units), initializer=start, name="kernel")
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return linear(x, self.kernel) + self.bias


class ChannelGate(Affine):
    """The mask m of Eq. 2: [n,height,width,c] to [n,1,1,c]."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(super().call(tf.reduce_mean(x, [1, 2], keepdims=True)))


class PointwiseConv(Affine):
    """What OML has in the gate's place: as many parameters, and no attention."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(super().call(x))


def task_dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None) -> tf.Tensor:
    """Dropout on one task's rows; `key` is that task's, [2]."""
    return x if key is None else dropout(x[None], rate, fork(key[None], "classifier"))[0]


class Prediction(NamedTuple):
    logits: tf.Tensor  # [n,N]
    probes: dict[str, tf.Tensor]  # inner values worth a histogram


class AmlNetwork(Network):
    """`neck` is "gate" (AML), "conv" (OML) or "none". A ConvNet that does not pool ends in a spatial mean."""

    def __init__(
        self,
        way: int,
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
        self.filters, self.pool, self.dropout_rate = filters, pool, dropout_rate
        self.convnet = ConvNet(filters, pool, gain, padded, name="convnet")
        self.gate = ChannelGate(filters, name="gate") if neck == "gate" else None
        self.pointwise = PointwiseConv(filters, name="pointwise") if neck == "conv" else None
        self.classifier = Affine(way, output_deviation, name="classifier")

    @property
    def body(self) -> keras.Layer:
        return self.convnet

    def build(self, images_shape: Any) -> None:
        self.convnet.build(images_shape)
        if neck := self.gate or self.pointwise:
            neck.build((None, self.filters))
        positions = self.convnet.positions(images_shape[1], images_shape[2])
        self.classifier.build((None, positions * self.filters))

    def moments_of(self, images: tf.Tensor) -> list[Moments]:
        return self.convnet(tf.cast(images, self.compute_dtype) / 255)[1]

    def embed(self, images: tf.Tensor, moments: Sequence[Moments] | None = None) -> tf.Tensor:
        return self.convnet(tf.cast(images, self.compute_dtype) / 255, moments=moments)[0]

    def call(
        self,
        images: tf.Tensor,
        moments: Sequence[Moments] | None = None,
        key: tf.Tensor | None = None,
        embedded: bool = False,
        training: bool | None = None,
    ) -> Prediction:
        """`images` are uint8 [n,height,width,channels], or with `embedded` their maps. `key` is one task's, [2]."""
        x, probes = images if embedded else self.embed(images, moments), {}
        if self.gate:
            probes = {"gate_input": x, "gate": self.gate(x)}
            x *= probes["gate"]
        if self.pointwise:
            x = self.pointwise(x)
        x = tf.reshape(x, [x.shape[0], -1]) if self.pool else tf.reduce_mean(x, [1, 2])
        return Prediction(self.classifier(task_dropout(x, self.dropout_rate, drawn_key(key, training))), probes)
