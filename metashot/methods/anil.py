"""ANIL (Raghu et al., 2020): MAML in which only the output layer adapts."""

import keras

from metashot.methods.gradient import GradientLearner


class Anil(GradientLearner):
    name = "anil"

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        return part == "head"
