"""Runs anyone's Keras layers as `fit` would, but with randomness that is a pure function of a task's key."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

# Keras has no public way to set `training` for layers that are called from outside a layer.
from keras.src.backend.common import global_state
from keras.src.layers.layer import CallContext

from metashot.models.noise import fork
from metashot.models.variables import SEED_STATE


@contextmanager
def call_context(training: bool) -> Iterator[None]:
    """Gives this `training` to each layer that is called inside with none."""
    outer, context = global_state.get_global_attribute("current_call_ctx"), CallContext(entry_layer=None)
    context.set_value("training", training)
    global_state.set_global_attribute("current_call_ctx", context)
    try:
        yield
    finally:
        global_state.set_global_attribute("current_call_ctx", outer)


def seeds_from(key: tf.Tensor, variables: Sequence[keras.Variable]) -> list[tuple[keras.Variable, tf.Tensor]]:
    """Returns a value for each of the variables that is a generator's state. `key` is one task's, [2]."""
    return [
        (variable, tf.cast(fork(key, f"layer {number}"), variable.dtype))
        for number, variable in enumerate(variables)
        if variable.name == SEED_STATE
    ]


def regularisation(variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    return [variable.regularizer(variable) for variable in variables if variable.trainable and variable.regularizer]


class TrainingPass:
    """What the layers have done inside `training_mode`. No variable has changed."""

    def __init__(self, variables: Mapping[str, keras.Variable], scope: keras.StatelessScope) -> None:
        self._variables, self._scope = variables, scope

    def with_losses(self, metrics: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Adds the layers' regularisers, and what they gave to `add_loss`, to `loss/total`."""
        losses = [*regularisation(list(self._variables.values())), *self._scope.losses]
        if not losses:
            return metrics
        of_layers = tf.add_n([tf.reduce_sum(loss) for loss in losses])
        return metrics | {"loss/total": metrics["loss/total"] + of_layers, "loss/layers": of_layers}

    def statistics(self) -> dict[str, tf.Tensor]:
        """Returns the running statistics that the layers would have moved, with their new values."""
        values = {name: self._scope.get_current_value(variable) for name, variable in self._variables.items()}
        return {name: value for name, value in values.items() if value is not None and not name.endswith(SEED_STATE)}


@contextmanager
def training_mode(variables: Mapping[str, keras.Variable], key: tf.Tensor | None) -> Iterator[TrainingPass]:
    """Runs layers as in training. With no `key` there is no dropout or noise, as in our own layers."""
    frozen = [variable for variable in variables.values() if not variable.trainable]
    seeds = [] if key is None else seeds_from(key, frozen)
    with keras.StatelessScope(seeds, collect_losses=True) as scope, call_context(training=key is not None):
        yield TrainingPass(variables, scope)


def _call_in_mode(call: Any, mode: bool, *arguments: Any, training: Any = None, **named: Any) -> Any:
    return call(*arguments, training=mode, **named)


@contextmanager
def noise_switched(model: keras.Model, on: bool) -> Iterator[None]:
    """Turns dropout and its kind on or off, whatever mode the model's batch norm is called in."""
    noisy = [layer for layer in model._flatten_layers() if layer._seed_generators and layer._call_has_training_arg]
    for layer in noisy:
        vars(layer)["call"] = partial(_call_in_mode, layer.call, on)
    try:
        yield
    finally:
        for layer in noisy:
            del vars(layer)["call"]
