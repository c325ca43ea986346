"""Baseline++, of "A Closer Look at Few-shot Classification" (Chen et al., 2019).

It fits a cosine classifier, with a gain for each class, by SGD on the support's cross-entropy.
"""

from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from metashot.heads.base import (
    LEFT_OUT,
    Head,
    has_rows,
    inner_products,
    l2_normalize,
    one_hot_like,
    repeat,
    total,
)
from metashot.heads.predictor import PADDING
from metashot.models.losses import row_weights
from metashot.presets.limits import within

_BATCH, _MOMENTUM, _DAMPENING, _DECAY = 4, 0.9, 0.9, 1e-3


@lru_cache(1)
def start_and_batches(way: int, width: int, rows: int, epochs: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws the first directions [N,d] and each step's rows, by a task's size. -1 fills an epoch's last batch."""
    random = np.random.RandomState(0)
    order = np.full((epochs, rows + -rows % _BATCH), -1)
    for epoch in order:
        epoch[:rows] = random.permutation(rows)
    return random.uniform(-1, 1, (way, width)) * width**-0.5, order.reshape(-1, _BATCH)


def _schedules(labels: tf.Tensor, way: int, width: int, epochs: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives each task its own `start_and_batches`, padded to [B,N,d] and [B,steps,4]."""
    starts_shape = (labels.shape[0], way, width)
    batches_shape = (labels.shape[0], epochs * -(-labels.shape[1] // _BATCH), _BATCH)

    def fill(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.ones(starts_shape)
        batches = np.full(batches_shape, -1, np.int32)
        for task, own in enumerate(labels):
            start, steps = start_and_batches(own.max() + 1, width, np.sum(own != PADDING), epochs)
            starts[task, : len(start)] = start
            batches[task, : len(steps)] = steps
        return starts, batches

    starts, batches = tf.numpy_function(fill, [labels], [tf.float64, tf.int32], stateful=False)
    return tf.ensure_shape(starts, starts_shape), tf.ensure_shape(batches, batches_shape)


@tf.function(jit_compile=True, autograph=False)
def _fit(rows: tf.Tensor, targets: tf.Tensor, start: tf.Tensor, batches: tf.Tensor, rate: float) -> tf.Tensor:
    """Descends to the kernel [B,N,d]. A task that has taken its last step waits for the others."""
    is_class = tf.sign(has_rows(targets))
    scale = tf.where(total(is_class) <= 200, tf.cast(2, rows.dtype), 10)

    def descend(step: tf.Tensor, state: Any) -> Any:
        weights, moments = state
        chosen = batches[:, step]
        x, y = (tf.gather(part, tf.maximum(chosen, 0), batch_dims=1) for part in (rows, targets))
        present = tf.cast(chosen >= 0, rows.dtype)[..., None]
        with tf.GradientTape() as tape:
            tape.watch(weights)
            logits = inner_products(x, scale * weights[1] * l2_normalize(weights[0])) + LEFT_OUT * (1 - is_class)
            loss = -tf.reduce_sum(present / tf.maximum(total(present), 1) * y * tf.nn.log_softmax(logits))
        share = tf.where(step == 0, tf.ones((), rows.dtype), 1 - _DAMPENING)  # PyTorch damps all but the first
        gradients = zip(weights, moments, tape.gradient(loss, weights), strict=True)
        moments = [_MOMENTUM * moment + share * (slope + _DECAY * weight) for weight, moment, slope in gradients]
        own_rate = rate * present[:, :1]
        return [weight - own_rate * moment for weight, moment in zip(weights, moments, strict=True)], moments

    weights = [start, tf.norm(start, axis=-1, keepdims=True)]
    steps = tf.reduce_max(tf.reduce_sum(tf.cast(batches[..., 0] >= 0, tf.int32), 1))
    (directions, gains), _ = repeat(steps, descend, (weights, list(map(tf.zeros_like, weights))))
    return scale * gains * l2_normalize(directions)


class BaselinePlus(Head):
    name = "baseline_plus"
    takes_padding = True
    jit_compile = False  # NumPy draws its batches, and only the descent is compiled
    tuning: ClassVar = {"rate": (0.01, 0.1, 1.0)}

    epochs: int = within(100, 1, 10_000)
    rate: float = within(0.01, 0)
    balanced: bool = True  # whether every class weighs the same, however many rows it has

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        targets = one_hot_like(labels, way, support)
        if self.balanced:
            targets *= row_weights(targets)
        start, batches = _schedules(labels, way, support.shape[-1], self.epochs)
        return _fit(l2_normalize(support), targets, tf.cast(start, support.dtype), batches, self.rate)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return inner_products(l2_normalize(query), adapted)
