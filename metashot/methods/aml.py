"""AML, of "Representation based and Attention augmented Meta learning" (Qin et al., 2018).

Its claim: a meta-learner adapts better if channel attention lets it choose which features matter for the task at
hand. `models/aml.py` has that network, Eq. 1 and 2. It is trained by Meta-SGD (Li et al., 2017), which learns the
first weights θ and a rate α for each of them:

    θ' = θ − α ∘ ∇θ loss(support; θ)          the inner step, in training and in testing
    (θ, α) descend ∇ loss(query; θ')          the outer step, which differentiates through the inner one

`GradientLearner.inner_step` and `update_task` are those two lines, and this class adds α. With `neck=none` it is
Meta-SGD itself.
"""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from metashot.methods.gradient import GradientLearner
from metashot.presets.method_settings import MetaSgdSettings


class AmlLearner(GradientLearner):
    """AML. To change it, subclass this with a `name` of your own, and set `network` to an `AmlNetwork` of yours."""

    name = "meta_sgd"
    settings_class: ClassVar[Any] = MetaSgdSettings

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        """Makes α: one rate for each number of the weight."""
        return [self.learned_for(weight, "rates", np.full(weight.shape, self.settings.inner_rate))]

    def step(self, gradient: tf.Tensor, *learned: keras.Variable) -> tf.Tensor:
        rates = learned[0] if learned else self.settings.inner_rate
        return rates * gradient
