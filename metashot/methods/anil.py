"""ANIL (Raghu et al., 2020): MAML in which only the output layer adapts."""

from __future__ import annotations

from metashot.configs.presets import beside_aml
from metashot.lazy import keras
from metashot.learners.gradient import GradientLearner
from metashot.learners.registry import register


class Anil(GradientLearner):
    name = "anil"

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        return part == "head"


register(Anil, **beside_aml("anil", {}, omniglot={"filters": 64}, cpu={"steps": 1_000}))
