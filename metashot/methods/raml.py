"""RAML: AML's learners, adapting the gate and the output layer on a frozen backbone's features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from metashot.configs.limits import one_of
from metashot.configs.presets import MINI_TASKS
from metashot.data.episodes import Episodes
from metashot.lazy import batching, keras, noise, tf
from metashot.learners.base import Update
from metashot.learners.gradient import Weights
from metashot.learners.registry import register
from metashot.methods.maml import REGULARISERS
from metashot.methods.meta_sgd import MetaSgd, MetaSgdSettings


@dataclass(frozen=True, kw_only=True)
class RamlSettings(MetaSgdSettings):
    method: ClassVar[str] = "raml"
    prefers_frozen: ClassVar[bool] = True

    backbone: str = ""
    image_size: int = 0
    neck: str = one_of("gate", "none", "conv")
    learn_rates: bool = True  # Meta-SGD; otherwise MAML


class Raml(MetaSgd):
    settings_class = RamlSettings

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        return super().step_weights(weight) if self.settings.learn_rates else []

    def _measure_together(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """The mean metrics at one inner step, with fewer passes over the gate's kernel.

        Its inner gradient is supportᵀ · slopes, of rank N·K. So the inner tape stops at the slopes, and all tasks'
        support sets meet the kernel in one product.
        """
        from metashot.models.ops.products import linear

        tasks, support_rows = episodes.support_labels.shape
        gate_kernel, *small = self.initial_weights()
        gate_rates, *small_rates = self.other_variables()
        support, query = self.model.scale(episodes.support), self.model.scale(episodes.query)

        def classify(x: tf.Tensor, product: tf.Tensor, weights: Weights, stream: str) -> tf.Tensor:
            gate_bias, kernel, bias = weights
            gated = x * tf.sigmoid(product + gate_bias[:, None])
            return (
                noise.dropout(gated, self.settings.dropout, noise.fork(noise.fork(episodes.key, stream), "classifier"))
                @ kernel
                + bias[:, None]
            )

        product, copies = (
            linear(support, gate_kernel),
            [tf.broadcast_to(weight, [tasks, *weight.shape]) for weight in small],
        )
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([product, copies])
            loss = tasks * self.loss(
                classify(support, product, copies, "inner 0"), episodes.support_labels, support_rows
            )
        slopes, gradients = tape.gradient(loss, [product, copies])
        adapted = [
            copy - tf.convert_to_tensor(rate) * gradient
            for copy, rate, gradient in zip(copies, small_rates, gradients, strict=True)
        ]

        def through_adapted_gate(support: tf.Tensor, slopes: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
            return linear(query, gate_kernel - gate_rates * (tf.transpose(support) @ slopes))

        if batching.is_vectorized():
            product = self.for_each_task(through_adapted_gate, support, slopes, query)
        else:
            product = tf.stack([through_adapted_gate(support[t], slopes[t], query[t]) for t in range(tasks)])
        return self.metrics(classify(query, product, adapted, "query"), episodes)

    def update(self, episodes: Episodes) -> Update:
        settings = self.settings
        is_low_rank = settings.learn_rates and settings.neck == "gate" and settings.inner_steps == 1
        if not is_low_rank or settings.first_order or self.convolves:
            return super().update(episodes)
        with tf.GradientTape() as tape:
            metrics = self._measure_together(episodes)
        return Update(self.gradients(tape, metrics["loss/total"]), metrics)


for _column, _task in MINI_TASKS.items():
    _raml = RamlSettings(**_task, **REGULARISERS, l1=1e-3)
    register(
        Raml,
        **{
            f"raml_{_column}": _raml,
            f"raml_maml_{_column}": replace(_raml, learn_rates=False, inner_steps=5, test_inner_steps=10),
            f"raml_places2_{_column}": _raml,
            f"raml_{_column}_cpu": replace(_raml, backbone="trained://conv4_mini", steps=2_000, anneal_steps=2_000),
        },
    )
register(
    Raml,
    raml_glyphs=RamlSettings(
        **REGULARISERS, dataset="glyphs", inner_rate=0.1, steps=1_000, validate_every=250, validation_tasks=200
    ),
    raml_folder=RamlSettings(**REGULARISERS, dataset="folder", l1=1e-3, query=5, steps=5_000),
)
