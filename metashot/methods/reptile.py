"""Reptile, of "On First-Order Meta-Learning Algorithms" (Nichol et al., 2018).

Its claim: it is enough to move the first weights towards those that a few steps reach on each task.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.methods.base import Update
from metashot.methods.gradient import GradientLearner, Weights
from metashot.models import noise
from metashot.models.losses import accuracy, cross_entropy
from metashot.presets.method_settings import ReptileSettings

_BETA2, _EPSILON = 0.999, 1e-8


class Inner(NamedTuple):
    """The weights, and the state of an Adam with β1 = 0."""

    weights: Weights
    squares: Weights
    steps: tf.Tensor


def mini_batches(rows: int, batch_size: int, count: int, key: tf.Tensor) -> tf.Tensor:
    """Draws row numbers [count, batch_size], which pass through all rows again and again, in a new order each time."""
    passes = math.ceil(count * batch_size / rows)
    bits = noise.random_bits(noise.fork(key[None], "mini-batches"), tf.TensorShape([1, passes, rows]))
    order = tf.argsort(tf.cast(bits, tf.int64), stable=True)
    return tf.reshape(tf.reshape(order, [-1])[: count * batch_size], [count, batch_size])


class Reptile(GradientLearner):
    name = "reptile"
    settings_class = ReptileSettings
    has_gain = True

    def __init__(self, settings: ReptileSettings, row_shape: tuple[int, ...], backbone: Any) -> None:
        super().__init__(settings, row_shape, backbone)
        self.hints = replace(self.hints, is_sequential=True)  # the inner Adam's state goes on from task to task
        with keras.name_scope("inner_adam"):
            self._steps = keras.Variable(0, dtype="int64", trainable=False, name="steps")
            self._squares = [
                keras.Variable(tf.zeros_like(variable), trainable=False, name=self.flat_name(variable))
                for variable in self.model.trainable_variables
            ]

    def other_variables(self) -> list[keras.Variable]:
        return [self._steps, *self._squares]

    def inner_start(self) -> Inner:
        squares = [tf.convert_to_tensor(square) for square in self._squares]
        return Inner(self.initial_weights(), squares, tf.convert_to_tensor(self._steps))

    def adam_step(self, inner: Inner, rows: tf.Tensor, labels: tf.Tensor, shares: tf.Tensor, key: Any) -> Inner:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inner.weights)
            loss = cross_entropy(self.run(inner.weights, rows, key=key).logits, labels, shares)
            for variable, weight in zip(self.model.trainable_variables, inner.weights, strict=True):
                if variable.regularizer:  # of a user's backbone; Reptile has no outer loss to add it to
                    loss += variable.regularizer(weight)
        rate = self.settings.inner_rate * tf.sqrt(1 - _BETA2 ** tf.cast(inner.steps + 1, loss.dtype))
        weights, squares = [], []
        for weight, square, gradient in zip(
            inner.weights, inner.squares, tape.gradient(loss, inner.weights, unconnected_gradients="zero"), strict=True
        ):
            squares.append(square + (tf.square(gradient) - square) * (1 - _BETA2))
            weights.append(weight - rate * gradient / (tf.sqrt(squares[-1]) + _EPSILON))
        return Inner(weights, squares, inner.steps + 1)

    def _descend(
        self, support: tf.Tensor, labels: tf.Tensor, batch_size: int, steps: int, key: tf.Tensor, training: bool = False
    ) -> Inner:
        batches = mini_batches(support.shape[0], batch_size, steps, key)
        pixels = tf.cast(support, self.model.compute_dtype)  # a GPU would send uint8 rows to the host to gather them
        shares = self.support_weights(labels, self.settings.way)

        def take_step(step: tf.Tensor, inner: Inner) -> tuple[tf.Tensor, Inner]:
            rows = batches[step]
            dropout_key = key + tf.cast(step, tf.uint32) if training else None
            batch = tf.gather(pixels, rows), tf.gather(labels, rows), tf.gather(shares, rows)
            return step + 1, self.adam_step(inner, *batch, dropout_key)

        return tf.while_loop(lambda step, _: step < steps, take_step, (0, self.inner_start()))[1]

    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Weights:
        settings, fixed_order = self.settings, tf.zeros([2], tf.uint32)

        def fine_tune_task(support: tf.Tensor, labels: tf.Tensor) -> Weights:
            return self._descend(support, labels, settings.test_inner_batch, settings.test_inner_steps, fixed_order)[0]

        return self.for_each_task(fine_tune_task, support, labels)

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.logits(episodes, way)

    def update_task(self, task: Episodes) -> Update:
        settings = self.settings
        inner = self._descend(
            task.support, task.support_labels, settings.inner_batch, settings.inner_steps, task.key, training=True
        )
        for variable, value in zip((self._steps, *self._squares), (inner.steps, *inner.squares), strict=True):
            variable.assign(value)
        logits = self.run_queries(self.ready_for_queries(inner.weights, task.support), task.query).logits
        metrics = {
            "loss/total": cross_entropy(logits, task.query_labels),
            "accuracy/query": accuracy(logits, task.query_labels),
        }
        return Update([start - end for start, end in zip(self.initial_weights(), inner.weights, strict=True)], metrics)
