"""Reptile (Nichol et al., 2018): move the initial weights towards those that a few Adam steps reach on each task."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from metashot.configs.limits import MAX_ROWS_A_CLASS, check_annealing, within
from metashot.configs.presets import MINI_TASKS
from metashot.data.episodes import Episodes
from metashot.lazy import keras, noise, tf
from metashot.learners.base import Update, accuracy, cross_entropy
from metashot.learners.gradient import GradientLearner, NetworkSettings, Weights
from metashot.learners.registry import register
from metashot.methods.maml import with_and_without_attention

_BETA2, _EPSILON = 0.999, 1e-8


@dataclass(frozen=True, kw_only=True)
class ReptileSettings(NetworkSettings):
    method: ClassVar[str] = "reptile"

    steps: int = within(100_000, 1)
    batch_size: int = within(5, 1, 4096)
    learning_rate: float = within(1.0, 0)
    anneal_steps: int = within(100_000, 1)  # apart from `steps`, so that extending a run changes no earlier step
    validate_every: int = within(5_000, 1)

    train_shot: int = within(15, 1, MAX_ROWS_A_CLASS)
    inner_rate: float = within(1e-3, 0)
    inner_steps: int = within(8, 1, 10_000)
    inner_batch: int = within(10, 1, 4096)
    test_inner_steps: int = within(50, 1, 10_000)
    test_inner_batch: int = within(5, 1, 4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_annealing(self.steps, self.anneal_steps)

    @property
    def training_shape(self) -> tuple[int, int, int]:
        return self.way, self.train_shot, 1  # the queries only feed the training curves


class Inner(NamedTuple):
    """The weights, and the state of an Adam with β1 = 0."""

    weights: Weights
    squares: Weights
    steps: tf.Tensor


def mini_batches(rows: int, batch_size: int, count: int, key: tf.Tensor) -> tf.Tensor:
    """Row numbers [count, batch_size], which pass through all rows again and again, in a new order each time."""
    passes = math.ceil(count * batch_size / rows)
    bits = noise.random_bits(noise.fork(key[None], "mini-batches"), tf.TensorShape([1, passes, rows]))
    order = tf.argsort(tf.cast(bits, tf.int64), stable=True)
    return tf.reshape(tf.reshape(order, [-1])[: count * batch_size], [count, batch_size])


class Reptile(GradientLearner):
    settings_class = ReptileSettings
    has_gain = True
    is_sequential = True  # the inner Adam's state goes on from each task to the next

    def __init__(self, settings: ReptileSettings, row_shape: tuple[int, ...], backbone: Any) -> None:
        super().__init__(settings, row_shape, backbone)
        with keras.name_scope("inner_adam"):
            self._steps = keras.Variable(0, dtype="int64", trainable=False, name="steps")
            self._squares = [
                keras.Variable(tf.zeros_like(variable), trainable=False, name=variable.path.replace("/", "."))
                for variable in self.model.trainable_variables
            ]

    def other_variables(self) -> list[keras.Variable]:
        return [self._steps, *self._squares]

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
            inner.weights, inner.squares, tape.gradient(loss, inner.weights, unconnected_gradients="zero"), strict=True
        ):
            squares.append(square + (tf.square(gradient) - square) * (1 - _BETA2))
            weights.append(weight - rate * gradient / (tf.sqrt(squares[-1]) + _EPSILON))
        return Inner(weights, squares, inner.steps + 1)

    def _descend(self, support: tf.Tensor, labels: tf.Tensor, batch_size: int, steps: int, key: tf.Tensor) -> Inner:
        batches = mini_batches(support.shape[0], batch_size, steps, key)
        pixels = tf.cast(support, self.model.compute_dtype)  # a GPU would send uint8 rows to the host to gather them

        def take_step(step: tf.Tensor, inner: Inner) -> tuple[tf.Tensor, Inner]:
            rows = batches[step]
            return step + 1, self.inner_step(inner, tf.gather(pixels, rows), tf.gather(labels, rows))

        return tf.while_loop(lambda step, _: step < steps, take_step, (0, self.inner_start()))[1]

    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor) -> Weights:
        settings, fixed_order = self.settings, tf.zeros([2], tf.uint32)

        def fine_tune_task(support: tf.Tensor, labels: tf.Tensor) -> Weights:
            return self._descend(support, labels, settings.test_inner_batch, settings.test_inner_steps, fixed_order)[0]

        return self.for_each_task(fine_tune_task, support, labels)

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.logits(episodes, way)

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


for _column, _task in MINI_TASKS.items():
    _settings = ReptileSettings(**_task, test_inner_batch=5 if _task["shot"] == 1 else 15)
    register(Reptile, **with_and_without_attention("reptile", _column, _settings))
