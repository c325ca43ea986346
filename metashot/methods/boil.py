"""BOIL (Oh et al., 2021): MAML in which everything adapts but the output layer."""

from __future__ import annotations

from metashot.configs.presets import beside_aml
from metashot.lazy import keras
from metashot.learners.gradient import GradientLearner
from metashot.learners.registry import register


class Boil(GradientLearner):
    name = "boil"
    has_gain = True

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        return part != "head"


# The authors' rate of 0.5 is for a mean loss, and ours is five times that.
_BOIL = {"filters": 64, "inner_rate": 0.1, "inner_steps": 1, "test_inner_steps": 0, "steps": 30_000, "batch_size": 4}
register(Boil, **beside_aml("boil", _BOIL, cpu={"steps": 1_000}))
