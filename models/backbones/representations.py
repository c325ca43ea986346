"""The architectures. Each maps uint8 images [n,height,width,channels] to features [n,d].

With `training`, batch norm uses the statistics of the whole batch, over all devices, and moves its running ones;
otherwise it uses those.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from metashot.models.backbones.convnet import ConvNet, Moments, over_replicas
from metashot.models.layers import Shape
from metashot.models.ops import purpose
from metashot.models.ops.batching import devices_of_a_batch, is_vectorized
from metashot.models.ops.products import convolve, linear, narrowed, widened

_MOMENTUM, _EPSILON = 0.9, 1e-4


class RunningMoments(keras.layers.Layer):
    def build(self, x_shape: Shape) -> None:
        self.mean = self.add_weight(shape=x_shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape=x_shape[-1:], initializer="ones", trainable=False, name="variance")

    def track(self, moments: Moments) -> None:
        for running, seen in zip((self.mean, self.variance), moments, strict=True):
            running.assign_add((1 - _MOMENTUM) * (seen - running))


@keras.saving.register_keras_serializable("metashot")
class BatchNorm(RunningMoments):
    """On TensorFlow's fused kernel. Keras's layer is made of separate operations, each a pass over the map."""

    def __init__(self, first_gain: str = "ones", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first_gain = first_gain
        self.autocast = False  # a map may be in bfloat16

    def build(self, x_shape: Shape) -> None:
        super().build(x_shape)
        self.gain = self.add_weight(shape=x_shape[-1:], initializer=self.first_gain, name="gain")
        self.offset = self.add_weight(shape=x_shape[-1:], initializer="zeros", name="offset")

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training and (replicas := devices_of_a_batch()) > 1:
            wide = widened(x)
            mean, variance = over_replicas(tf.nn.moments(wide, [0, 1, 2]))
            count = replicas * x.shape[:3].num_elements()
            self.track((mean, variance * count / (count - 1)))  # the fused kernel tracks the unbiased variance
            normalized = tf.nn.batch_normalization(wide, mean, variance, self.offset.value, self.gain.value, _EPSILON)
            return tf.cast(normalized, x.dtype)
        running = () if training else (self.mean.value, self.variance.value)
        x, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            x, self.gain.value, self.offset.value, *running, epsilon=_EPSILON, is_training=training
        )
        if training:
            self.track((mean, variance))
        return x

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape


@keras.saving.register_keras_serializable("metashot")
class Conv(keras.layers.Layer):
    def __init__(self, filters: int, size: int, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride = filters, size, stride
        self.autocast = False

    def build(self, x_shape: Shape) -> None:
        shape = (self.size, self.size, x_shape[-1], self.filters)
        self.kernel = self.add_weight(shape=shape, initializer="he_normal", name="kernel")

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = narrowed(x)
        if self.size > 1 or not training:  # in inference, batch norm folds into a convolution
            return convolve(x, self.kernel.value, self.stride)
        # On AVX2, oneDNN's gradient of a strided 1×1 convolution crashes below 8 channels.
        strided = tf.nn.avg_pool2d(x, 1, self.stride, "VALID") if self.stride > 1 else x
        if purpose.has_gpu():  # there, a product would need its maps transposed from the convolutions' layout
            return convolve(strided, self.kernel.value, 1)
        return linear(strided, tf.squeeze(self.kernel.value, [0, 1]))  # which is faster on a CPU

    def compute_output_shape(self, x_shape: Any) -> Shape:
        return None, *(-(-length // self.stride) for length in x_shape[1:3]), self.filters


@keras.saving.register_keras_serializable("metashot")
class Conv4(keras.layers.Layer):
    """The four-block ConvNet, flattened: 1,600 features for 64 filters at 84×84. Without `pool`, its spatial mean.

    With `grid`, it gives the last map as it is.
    """

    def __init__(
        self, filters: int, pool: bool = True, padded: bool = False, grid: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.pool, self.grid = filters, pool, grid
        self.convnet = ConvNet(filters, pool, gain=True, padded=padded, name="convnet")
        self.running = [RunningMoments(name=f"moments{number}") for number in range(1, 5)]

    def build(self, x_shape: Shape) -> None:
        self.convnet.build(x_shape)
        for running in self.running:
            running.build((self.filters,))

    def track(self, seen: list[Moments]) -> None:
        for running, moments in zip(self.running, seen, strict=True):
            running.track(moments)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        moments = [(running.mean.value, running.variance.value) for running in self.running]
        if training:
            x, seen = self.convnet(x, shared_batch=True)
            self.track(seen)
        elif self.pool and not is_vectorized():
            for block, of_block in zip(self.convnet.blocks, moments, strict=True):
                x = block.frozen(x, of_block)
        else:
            x = self.convnet(x, moments=moments)[0]
        if self.grid:
            return x
        return tf.reshape(x, [-1, x.shape[1:].num_elements()]) if self.pool else tf.reduce_mean(x, [1, 2])

    def compute_output_shape(self, x_shape: Any) -> Shape:
        if self.grid:
            return None, x_shape[1] // 16, x_shape[2] // 16, self.filters
        return None, self.filters * self.convnet.positions(x_shape[1], x_shape[2])


def _conv_norm(x: Any, name: str, filters: int, size: int, stride: int = 1, first_gain: str = "ones") -> Any:
    return BatchNorm(first_gain, name=f"{name}_norm")(Conv(filters, size, stride, name=name)(x))


def _resnet50(x: Any, filters: int) -> Any:
    """Builds He et al.'s (2016), with no max-pool in the stem: 84×84 images end as 6×6 maps of 32 · `filters`."""
    x = keras.ops.relu(_conv_norm(x, "stem", filters, 7, 2))
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = filters * 2**stage
        for block in range(blocks):
            name, stride = f"stage{stage + 1}_block{block + 1}", 2 if stage and not block else 1
            shortcut = x if block else _conv_norm(x, f"{name}_shortcut", 4 * width, 1, stride)
            x = keras.ops.relu(_conv_norm(x, f"{name}_narrow", width, 1))
            x = keras.ops.relu(_conv_norm(x, f"{name}_conv", width, 3, stride))
            # Each block starts as the identity (Goyal et al., 2017).
            x = keras.ops.relu(shortcut + _conv_norm(x, f"{name}_widen", 4 * width, 1, first_gain="zeros"))
    return keras.ops.mean(x, (1, 2))


def _wrn28(x: Any, filters: int) -> Any:
    """Builds Zagoruyko and Komodakis's (2016). 160 filters make WRN-28-10, with 640 features."""
    x = Conv(16, 3, name="stem")(x)
    for stage in range(3):
        width = filters * 2**stage
        for block in range(4):
            name, stride = f"stage{stage + 1}_block{block + 1}", 2 if stage and not block else 1
            active = keras.ops.relu(BatchNorm(name=f"{name}_norm")(x))
            shortcut = x if block else Conv(width, 1, stride, name=f"{name}_shortcut")(active)
            x = keras.ops.relu(_conv_norm(active, f"{name}_first", width, 3, stride))
            x = shortcut + Conv(width, 3, name=f"{name}_second")(x)
    return keras.ops.mean(keras.ops.relu(BatchNorm(name="last_norm")(x)), (1, 2))


def _resnet12(x: Any, filters: int, widths: tuple[float, ...]) -> Any:
    """Builds Oreshkin et al.'s (2018). Its features can be negative."""
    for number, factor in enumerate(widths, 1):
        name, width = f"block{number}", round(factor * filters)
        shortcut = _conv_norm(x, f"{name}_shortcut", width, 1)
        for conv in ("first", "second"):
            x = keras.ops.leaky_relu(_conv_norm(x, f"{name}_{conv}", width, 3), 0.1)
        x = keras.ops.max_pool(keras.ops.leaky_relu(shortcut + _conv_norm(x, f"{name}_third", width, 3), 0.1), 2, 2)
    return keras.ops.mean(x, (1, 2))


def _resnet8(x: Any, filters: int) -> Any:
    """Builds ours, for a CPU: wide and shallow, on maps that are small from the start.

    It has 5 · `filters` features.
    """
    x = keras.ops.relu(_conv_norm(x, "stem", filters, 6, 4))
    for stage in range(3):
        name, width, stride = f"block{stage + 1}", filters * 2**stage, 2 if stage else 1
        shortcut = _conv_norm(keras.ops.average_pool(x, 2, 2, "same"), f"{name}_shortcut", width, 1) if stage else x
        x = keras.ops.relu(_conv_norm(x, f"{name}_first", width, 3, stride))
        x = keras.ops.relu(shortcut + _conv_norm(x, f"{name}_second", width, 3))
    return keras.ops.mean(keras.ops.relu(_conv_norm(x, "last", 5 * filters, 1)), (1, 2))


def _conv4_maps(x: Any, filters: int) -> Any:
    """Builds the Relation Network's encoder: only the first two blocks pool, and they are unpadded."""
    for number in (1, 2):
        x = BatchNorm(name=f"block{number}_norm")(Conv(filters, 3, name=f"block{number}")(x)[:, 1:-1, 1:-1])
        x = keras.ops.relu(keras.ops.max_pool(x, 2, 2))
    for number in (3, 4):
        x = keras.ops.relu(_conv_norm(x, f"block{number}", filters, 3))
    return x


_NETWORKS: dict[str, Callable[[Any, int], Any]] = {
    "conv4": lambda x, filters: Conv4(filters, name="conv4")(x),
    "conv4_strided": lambda x, filters: Conv4(filters, pool=False, name="conv4")(x),
    "conv4_padded": lambda x, filters: Conv4(filters, padded=True, name="conv4")(x),
    "conv4_grid": lambda x, filters: Conv4(filters, grid=True, name="conv4")(x),
    "conv4_maps": _conv4_maps,
    "resnet8": _resnet8,
    "resnet12": partial(_resnet12, widths=(1, 2.5, 5, 10)),
    "resnet12_narrow": partial(_resnet12, widths=(1, 2, 4, 8)),
    "resnet50": _resnet50,
    "wrn28": _wrn28,
}


def build_representation(architecture: str, filters: int, image_shape: tuple[int, ...]) -> keras.Model:
    images = keras.Input(image_shape, dtype="uint8")
    features = _NETWORKS[architecture](keras.ops.cast(images, keras.config.floatx()) / 255, filters)
    return keras.Model(images, keras.ops.cast(features, keras.config.dtype_policy().variable_dtype), name=architecture)
