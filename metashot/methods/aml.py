"""AML, of "Representation based and Attention augmented Meta learning" (Qin et al., 2018).

Its claim: a meta-learner adapts better if channel attention lets it choose which features matter for the task at
hand. `models/aml.py` has that network, Eq. 1 and 2. It is trained by Meta-SGD (Li et al., 2017), which learns the
first weights θ and a rate α for each of them. With `neck=none` this is Meta-SGD itself.
"""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.methods.base import Update
from metashot.methods.gradient import GradientLearner
from metashot.models.noise import fork
from metashot.presets.method_settings import MetaSgdSettings


class Aml(GradientLearner):
    name = "meta_sgd"
    settings_class: ClassVar[Any] = MetaSgdSettings

    def update_task(self, task: Episodes) -> Update:
        """The gradient, for θ and α, of the queries' loss after one task's adaptation."""
        with tf.GradientTape() as outer_tape, self.training_mode(task.key) as layers:
            weights = self.first_weights(task.support, task.support_labels, self.settings.way)  # θ

            for step in range(self.settings.inner_steps):  # the paper takes one
                adapting = {index: weights[index] for index in self.adapted}  # all but batch norm's
                with tf.GradientTape(watch_accessed_variables=False) as inner_tape:
                    inner_tape.watch(adapting)
                    logits = self.run(weights, task.support, key=fork(task.key, f"inner {step}")).logits  # Eq. 1
                    support_loss = self.loss(logits, task.support_labels, task.support.shape[0])
                gradients = inner_tape.gradient(support_loss, adapting, unconnected_gradients="zero")

                for index, gradient in gradients.items():
                    if self.settings.first_order:
                        gradient = tf.stop_gradient(gradient)
                    weights[index] = weights[index] - self.step(gradient, *self.adapted[index])  # θ' = θ − α ∘ ∇θ

            adapted = self.ready_for_queries(weights, task.support)
            query_logits = self.run_queries(adapted, task.query, fork(task.key, "query")).logits  # Eq. 1, with θ'
            metrics = layers.with_losses(self.metrics(query_logits, task))  # with Table 1's penalties

        return Update(self.gradients(outer_tape, metrics["loss/total"]), metrics, layers.statistics())

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        """α: one rate for each number of the weight."""
        return [self.learned_for(weight, "rates", np.full(weight.shape, self.settings.inner_rate))]

    def step(self, gradient: tf.Tensor, *learned: keras.Variable) -> tf.Tensor:
        rates = learned[0] if learned else self.settings.inner_rate
        return rates * gradient
