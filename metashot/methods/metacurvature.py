""" "Meta-Curvature" (Park and Oliva, 2019).

Its claim: MAML adapts better if it also learns a matrix for each axis of each gradient.
"""

import keras
import numpy as np
import tensorflow as tf

from metashot.methods.gradient import GradientLearner


class MetaCurvature(GradientLearner):
    name = "metacurvature"

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        if weight.ndim < 2:
            return [self.learned_for(weight, "curvature", np.ones(weight.shape))]
        sizes = {"in": weight.shape[-2], "out": weight.shape[-1]}
        sizes |= {"taps": int(np.prod(weight.shape[:-2]))} if weight.ndim > 2 else {}
        return [self.learned_for(weight, f"curvature_{axis}", np.eye(size)) for axis, size in sizes.items()]

    def step(self, gradient: tf.Tensor, *learned: keras.Variable) -> tf.Tensor:
        if len(learned) == 1:
            return super().step(learned[0] * gradient)
        inputs, outputs, *taps = map(tf.convert_to_tensor, learned)
        bent = inputs @ tf.reshape(gradient, [-1, *gradient.shape[-2:]]) @ outputs
        bent = taps[0] @ tf.reshape(bent, [bent.shape[0], -1]) if taps else bent
        return super().step(tf.reshape(bent, gradient.shape))
