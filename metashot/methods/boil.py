"""BOIL (Oh et al., 2021): MAML in which everything adapts but the output layer."""

import keras

from metashot.methods.gradient import GradientLearner


class Boil(GradientLearner):
    name = "boil"
    has_gain = True

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        return part != "head"
