"""Reptile: move the initial weights towards those that a few Adam steps reach on each task."""

import math
from typing import NamedTuple

import keras
import tensorflow as tf

from metashot.configs.image_settings import ReptileSettings
from metashot.data.episodes import Episodes
from metashot.learners.adaptive import AdaptiveLearner, Weights
from metashot.learners.base import Update, accuracy, cross_entropy
from metashot.models.noise import fork, random_bits

_BETA2, _EPSILON = 0.999, 1e-8


class Inner(NamedTuple):
    """The weights, and the state of an Adam with β1 = 0."""

    weights: Weights
    squares: Weights
    steps: tf.Tensor


def mini_batches(rows: int, batch_size: int, count: int, key: tf.Tensor) -> tf.Tensor:
    """Row numbers [count, batch_size], which pass through all rows again and again, in a new order each time."""
    passes = math.ceil(count * batch_size / rows)
    bits = random_bits(fork(key[None], "mini-batches"), tf.TensorShape([1, passes, rows]))
    order = tf.argsort(tf.cast(bits, tf.int64), stable=True)
    return tf.reshape(tf.reshape(order, [-1])[: count * batch_size], [count, batch_size])


class Reptile(AdaptiveLearner):
    settings: ReptileSettings
    is_sequential = True  # the inner Adam's state goes on from each task to the next
    groups_at_once = 1

    def __init__(self, settings: ReptileSettings, network: keras.Model) -> None:
        super().__init__(settings, network)
        with keras.name_scope("inner_adam"):
            self._steps = keras.Variable(0, dtype="int64", trainable=False, name="steps")
            self._squares = [
                keras.Variable(tf.zeros_like(variable), trainable=False, name=variable.path.replace("/", "."))
                for variable in network.trainable_variables
            ]

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return super().variables | {variable.path: variable for variable in (self._steps, *self._squares)}

    def inner_start(self) -> Inner:
        squares = [tf.convert_to_tensor(square) for square in self._squares]
        return Inner(self.initial_weights(), squares, tf.convert_to_tensor(self._steps))

    def inner_step(self, inner: Inner, rows: tf.Tensor, labels: tf.Tensor) -> Inner:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inner.weights)
            loss = cross_entropy(self.run(inner.weights, rows).logits, labels)
        rate = self.settings.inner_rate * tf.sqrt(1 - _BETA2 ** tf.cast(inner.steps + 1, loss.dtype))
        weights, squares = [], []
        for weight, square, gradient in zip(
            inner.weights, inner.squares, tape.gradient(loss, inner.weights), strict=True
        ):
            squares.append(square + (tf.square(gradient) - square) * (1 - _BETA2))
            weights.append(weight - rate * gradient / (tf.sqrt(squares[-1]) + _EPSILON))
        return Inner(weights, squares, inner.steps + 1)

    def _descend(self, support: tf.Tensor, labels: tf.Tensor, batch_size: int, steps: int, key: tf.Tensor) -> Inner:
        batches = mini_batches(support.shape[0], batch_size, steps, key)

        def take_step(step: tf.Tensor, inner: Inner) -> tuple[tf.Tensor, Inner]:
            rows = batches[step]
            return step + 1, self.inner_step(inner, tf.gather(support, rows), tf.gather(labels, rows))

        return tf.while_loop(lambda step, _: step < steps, take_step, (0, self.inner_start()))[1]

    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor) -> Weights:
        settings, fixed_order = self.settings, tf.zeros([2], tf.uint32)

        def fine_tune_task(support: tf.Tensor, labels: tf.Tensor) -> Weights:
            return self._descend(support, labels, settings.test_inner_batch, settings.test_inner_steps, fixed_order)[0]

        return self.for_each_task(fine_tune_task, support, labels)

    def update_task(self, task: Episodes) -> Update:
        settings = self.settings
        inner = self._descend(task.support, task.support_labels, settings.inner_batch, settings.inner_steps, task.key)
        for variable, value in zip((self._steps, *self._squares), (inner.steps, *inner.squares), strict=True):
            variable.assign(value)
        logits = self.run_queries(self.ready_for_queries(inner.weights, task.support), task.query).logits
        metrics = {
            "loss/total": cross_entropy(logits, task.query_labels),
            "accuracy/query": accuracy(logits, task.query_labels),
        }
        return Update([start - end for start, end in zip(self.initial_weights(), inner.weights, strict=True)], metrics)
