"""What our Keras models share, and what metashot needs to know of anyone's."""

import inspect
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from metashot.models.variables import numbered

_STATISTICS = ("mean", "variance", "moving_mean", "moving_variance")


class Network(keras.Model):
    """Its `call` takes a key for its dropout and noise; with `training=True` and no key, it draws one."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        keras.saving.register_keras_serializable("metashot")(cls)

    def __new__(cls, *arguments: Any, **named: Any) -> "Network":
        network = super().__new__(cls, *arguments, **named)
        given = inspect.signature(cls.__init__).bind_partial(None, *arguments, **named).arguments
        network._arguments = lambda: {name: value for name, value in given.items() if name not in ("self", "kwargs")}
        return network

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments."""
        return {"name": self.name, **keras.saving.serialize_keras_object(self._arguments())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Network":
        return cls(**{name: keras.saving.deserialize_keras_object(value) for name, value in config.items()})


def drawn_key(key: tf.Tensor | None, training: bool | None, *tasks: int) -> tf.Tensor | None:
    if key is not None or not training:
        return key
    return tf.cast(tf.random.uniform([*tasks, 2], maxval=2**32, dtype=tf.int64), tf.uint32)


def by_name(variables: Iterable[keras.Variable]) -> dict[str, keras.Variable]:
    """Names variables by their Keras paths, as a backbone's file has them."""
    return numbered([(variable.path, variable) for variable in variables])


def is_statistic(variable: keras.Variable) -> bool:
    """Says whether a variable is a running statistic of batch norm."""
    return variable.name in _STATISTICS and not variable.trainable


def as_backbone(model: keras.Model, image_shape: tuple[int, ...]) -> keras.Model:
    """Wraps anyone's model into one from uint8 images to float32 features, whatever its own precision is."""
    images = keras.Input(image_shape, dtype="uint8")
    stated = getattr(model, "inputs", None)
    outputs = keras.tree.flatten(model(keras.ops.cast(images, stated[0].dtype if stated else "float32")))
    if len(outputs) > 1 or len(outputs[0].shape) < 2:
        raise ValueError(f"it must give one tensor with the features last, and gives {[one.shape for one in outputs]}")
    return keras.Model(images, keras.ops.cast(outputs[0], keras.config.floatx()))


def as_vectors(features: tf.Tensor) -> tf.Tensor:
    """Averages a map, or a sequence of tokens, into a vector."""
    return tf.reduce_mean(features, list(range(1, len(features.shape) - 1))) if len(features.shape) > 2 else features
