"""MAML (Finn et al., 2017): learn the weights from which a few gradient steps solve a task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from metashot.configs.presets import MINI_TASKS, OMNIGLOT_TASKS, for_a_cpu
from metashot.learners.gradient import GradientLearner, GradientSettings
from metashot.learners.registry import register

# AML's Table 1. The stock networks of its Tables 4 and 5 have none of this.
REGULARISERS: dict[str, Any] = {"dropout": 0.2, "l2": 1e-5}
AML: dict[str, Any] = {"filters": 64, "neck": "gate", **REGULARISERS}
STOCK_OMNIGLOT: dict[str, Any] = {"filters": 64, "downsample": "stride"}


@dataclass(frozen=True, kw_only=True)
class MamlSettings(GradientSettings):
    method: ClassVar[str] = "maml"


class Maml(GradientLearner):
    settings_class = MamlSettings


def with_and_without_attention(name: str, column: str, settings: Any) -> dict[str, Any]:
    return {f"{name}_{column}": settings, f"{name}_attention_{column}": replace(settings, neck="gate")}


def at_a_cpus_budget(presets: dict[str, Any], steps: int) -> dict[str, Any]:
    """The 5-way 1-shot cells of AML's Table 4."""
    kept = {name: settings for name, settings in presets.items() if name.endswith("_5way_1shot")}
    return {f"{name}_cpu": for_a_cpu(settings, steps, batch_size=8) for name, settings in kept.items()}


_presets: dict[str, Any] = {}
for _column, _task in MINI_TASKS.items():
    _presets |= with_and_without_attention("maml", _column, MamlSettings(**_task))
    _presets[f"aml_maml_{_column}"] = MamlSettings(**_task, **AML, l1=1e-3)
for _column, _task in OMNIGLOT_TASKS.items():
    _rate, _steps, _test_steps = (0.4, 1, 3) if _task["way"] == 5 else (0.1, 5, 5)
    _stock = MamlSettings(**_task, **STOCK_OMNIGLOT, inner_rate=_rate, inner_steps=_steps, test_inner_steps=_test_steps)
    _presets |= with_and_without_attention("maml", _column, _stock)
register(Maml, **_presets, **at_a_cpus_budget(_presets, 16_000))
