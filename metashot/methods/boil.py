""" "BOIL: Towards Representation Change for Few-shot Learning" (Oh et al., 2021).

Its claim: MAML does better if everything adapts but the output layer, since the features must then change.
"""

import keras

from metashot.methods.gradient import GradientLearner


class Boil(GradientLearner):
    name = "boil"
    has_gain = True

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        return part != "head"
