"""A preset's optimiser as one of Keras's, for `compile`."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from metashot.methods.base import Learner
from metashot.updates.optimizer import Optimizer


class PresetOptimizer(keras.optimizers.Optimizer):
    """Clips, decays and steps as `train.py` does. A callback that sets `learning_rate` scales the whole schedule."""

    def __init__(self, learner: Learner) -> None:
        super().__init__(learning_rate=float(learner.settings.learning_rate), name="preset")
        self._first_rate = float(learner.settings.learning_rate)
        rule = Optimizer(learner.variables, learner.settings, learner.stacks_tensors)
        self._take_step = rule.apply
        for variable in rule.variables.values():  # each shares its memory, so that a .keras file keeps the state
            self._track_variable(keras.Variable(variable, dtype=variable.dtype.name, trainable=False))
        self._places = {id(variable): place for place, variable in enumerate(learner.trainable_variables)}
        self.built = True

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Does nothing, since it was built with its learner."""

    def apply(self, grads: Sequence[tf.Tensor], trainable_variables: Any = None) -> None:
        in_order = list(grads)
        for gradient, variable in zip(grads, trainable_variables or (), strict=False):
            in_order[self._places[id(variable)]] = gradient
        self._take_step(in_order, tf.math.divide_no_nan(tf.convert_to_tensor(self.learning_rate), self._first_rate))
        self._iterations.assign_add(1)
