"""Meta-SGD (Li et al., 2017) also learns each parameter's inner rate. With channel attention it is AML."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from metashot.configs.limits import within
from metashot.configs.presets import MINI_TASKS, OMNIGLOT_TASKS, for_a_cpu
from metashot.lazy import keras, tf
from metashot.learners.gradient import GradientLearner, GradientSettings
from metashot.learners.registry import register
from metashot.methods.maml import AML, STOCK_OMNIGLOT, at_a_cpus_budget, with_and_without_attention


@dataclass(frozen=True, kw_only=True)
class MetaSgdSettings(GradientSettings):
    """`inner_rate` is where the learned rates start."""

    method: ClassVar[str] = "meta_sgd"

    inner_steps: int = within(1, 1, 50)
    test_inner_steps: int = within(0, 0, 10_000)


class MetaSgd(GradientLearner):
    settings_class: ClassVar[Any] = MetaSgdSettings

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        return [self.learned_for(weight, "rates", np.full(weight.shape, self.settings.inner_rate))]

    def step(self, gradient: tf.Tensor, *learned: keras.Variable) -> tf.Tensor:
        return learned[0] * gradient if learned else super().step(gradient)


_presets: dict[str, Any] = {}
for _column, _task in MINI_TASKS.items():
    _presets[f"aml_{_column}"] = MetaSgdSettings(**_task, **AML, l1=1e-3)
    _presets[f"oml_{_column}"] = replace(_presets[f"aml_{_column}"], neck="conv")
    _presets |= with_and_without_attention("metasgd", _column, MetaSgdSettings(**_task))
_stock: dict[str, Any] = {}
for _column, _task in OMNIGLOT_TASKS.items():
    _presets[f"aml_{_column}"] = MetaSgdSettings(**_task, **AML, inner_rate=0.1)
    _stock |= with_and_without_attention("metasgd", _column, MetaSgdSettings(**_task, **STOCK_OMNIGLOT, inner_rate=0.1))


def _aml_for_a_cpu(task: str, steps: int, **changes: Any) -> dict[str, MetaSgdSettings]:
    """The 20-way 1-shot run starts from random weights, and the others from it."""
    name = f"aml_omniglot_{task}"
    changes = {"inner_rate": 0.03, "dropout": 0.0, "start_from": "trained://aml_omniglot_20way_1shot"} | changes
    return {f"{name}_cpu": for_a_cpu(_presets[name], steps, **changes)}


# Each reading of the paper changes one thing in a short run at 20 ways. Only validation compares them.
_PLAIN_READING = for_a_cpu(
    _presets["aml_omniglot_20way_1shot"], 2_000, inner_rate=0.03, dropout=0.0, validate_every=1_000
)
# These two go on from the plain reading, for the same number of images.
_LATE_READING = replace(_PLAIN_READING, start_from="runs/aml_reading_plain_cpu", learning_rate=1e-3)
_READINGS = {
    "aml_reading_plain_cpu": _PLAIN_READING,
    "aml_reading_deviation_cpu": replace(_PLAIN_READING, output_deviation=1.0),
    "aml_reading_dropout_cpu": replace(_PLAIN_READING, dropout=0.2),
    "aml_reading_inner_steps_cpu": replace(_PLAIN_READING, inner_steps=5),
    "aml_reading_padded_cpu": replace(_PLAIN_READING, downsample="padded_pool"),
    "aml_reading_late_small_cpu": replace(_LATE_READING, steps=800, anneal_steps=800),
    "aml_reading_late_large_cpu": replace(_LATE_READING, steps=200, anneal_steps=200, batch_size=8, train_query=7),
}

register(
    MetaSgd,
    **_READINGS,
    **_presets,
    **_stock,
    **at_a_cpus_budget(_stock, 16_000),
    **_aml_for_a_cpu("20way_1shot", 8_000, start_from="", validation_tasks=100),
    **_aml_for_a_cpu("5way_1shot", 1_000, batch_size=16, learning_rate=5e-4, validate_every=250),
    **_aml_for_a_cpu("20way_5shot", 600, learning_rate=5e-4, validate_every=150, validation_tasks=50),
    **_aml_for_a_cpu("5way_5shot", 2_000, train_query=5, learning_rate=1e-3),
    aml_mini_1shot_cpu=replace(
        _presets["aml_mini_1shot"],
        start_from="trained://conv4_mini",
        task_pool=0,
        train_query=3,
        l1=0.0,
        steps=1_000,
        anneal_steps=1_000,
        validate_every=125,
        validation_tasks=100,
    ),
    aml_glyphs=MetaSgdSettings(
        **AML,
        dataset="glyphs",
        image_size=28,
        inner_rate=0.1,
        clip_value=0.0,
        steps=500,
        validate_every=100,
        validation_tasks=200,
    ),
    aml_folder=MetaSgdSettings(**AML, dataset="folder", l1=1e-3, query=5, steps=10_000),
)
