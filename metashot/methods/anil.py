"""ANIL, of "Rapid Learning or Feature Reuse? Towards Understanding the Effectiveness of MAML" (Raghu et al., 2020).

Its claim: MAML mostly reuses its features, so only the output layer needs to adapt.
"""

import keras

from metashot.methods.gradient import GradientLearner


class Anil(GradientLearner):
    name = "anil"

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        return part == "head"
