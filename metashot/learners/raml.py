"""RAML: the learners of AML, adapting the AAO module on a frozen backbone's features."""

import numpy as np
import tensorflow as tf

from metashot.configs.image_settings import RamlSettings
from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.learners.adaptive import Weights
from metashot.learners.base import Update
from metashot.learners.meta_sgd import Maml, MetaSgd
from metashot.models.aao import AaoModule
from metashot.models.noise import dropout, fork
from metashot.models.products import linear


class RamlMaml(Maml):
    settings: RamlSettings
    jit_compile = True  # there are no convolutions, and XLA fuses the passes over the gate's kernel

    def __init__(self, settings: RamlSettings, row_shape: tuple[int, ...]) -> None:
        module = AaoModule(settings.way, row_shape[0], settings.dropout, name="aao")
        module.build((None, *row_shape))
        super().__init__(settings, module)
        self.transductive, self.tasks_per_cpu_group = False, 4

    def calibrate(self, train: LabelledSet) -> None:
        """One gradient step on non-negative features favours the classes of large norm; scaling removes that."""
        mean = train.mean_row() if self.settings.feature_scale == "centred" else np.zeros(train.rows.shape[1:])
        self.model.scale.mean.assign(mean)
        if self.settings.feature_scale != "raw":
            norms = sum(np.linalg.norm(rows - mean, axis=1).sum() for rows in train.rows_by_class())
            self.model.scale.norm.assign(norms / len(train.order))


class Raml(RamlMaml, MetaSgd):
    """With a learned rate for each parameter."""

    def _measure_together(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """The mean of `measure` at one inner step, with fewer passes over the gate's kernel.

        Its inner gradient is supportᵀ · slopes, of rank N·K. So the inner tape stops at the slopes, and all tasks'
        support sets meet the kernel in one product.
        """
        tasks, support_rows = episodes.support_labels.shape
        initial = self.initial_weights()
        gate_kernel, *small = initial
        gate_rates, *small_rates = self.rates.values()
        support, query = self.model.scale(episodes.support), self.model.scale(episodes.query)

        def classify(x: tf.Tensor, product: tf.Tensor, weights: Weights, stream: str) -> tf.Tensor:
            gate_bias, kernel, bias = weights
            gated = x * tf.sigmoid(product + gate_bias[:, None])
            return (
                dropout(gated, self.settings.dropout, fork(fork(episodes.key, stream), "classifier")) @ kernel
                + bias[:, None]
            )

        product, copies = (
            linear(support, gate_kernel),
            [tf.broadcast_to(weight, [tasks, *weight.shape]) for weight in small],
        )
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([product, copies])
            loss = tasks * self._loss(
                classify(support, product, copies, "inner 0"), episodes.support_labels, support_rows
            )
        slopes, gradients = tape.gradient(loss, [product, copies])
        adapted = [
            copy - tf.convert_to_tensor(rate) * gradient
            for copy, rate, gradient in zip(copies, small_rates, gradients, strict=True)
        ]

        def through_adapted_gate(support: tf.Tensor, slopes: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
            return linear(query, gate_kernel - gate_rates * (tf.transpose(support) @ slopes))

        if self.is_vectorized:
            product = self.for_each_task(through_adapted_gate, support, slopes, query)
        else:
            product = tf.stack([through_adapted_gate(support[t], slopes[t], query[t]) for t in range(tasks)])
        return self._metrics(classify(query, product, adapted, "query"), episodes, initial)

    def update(self, episodes: Episodes) -> Update:
        if self.settings.inner_steps > 1 or self.settings.first_order:
            return super().update(episodes)
        with tf.GradientTape() as tape:
            metrics = self._measure_together(episodes)
        return Update(tape.gradient(metrics["loss/total"], self.trainable_variables), metrics)


def build_raml(settings: RamlSettings, row_shape: tuple[int, ...]) -> RamlMaml:
    return (Raml if settings.learn_rates else RamlMaml)(settings, row_shape)
