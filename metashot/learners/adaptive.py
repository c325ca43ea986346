"""What the methods that fine-tune a network on each task have in common.

They know the network only through `stateless_call`: rows in, a `Prediction` out.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from metashot.configs.settings import Settings
from metashot.data.episodes import Episodes
from metashot.learners.base import Inspection, Learner, Update, accuracy
from metashot.models.aml import AmlNetwork, Prediction

Weights = list[tf.Tensor]  # in the order of the network's trainable variables


class Adapted(NamedTuple):
    weights: Weights
    moments: list[Any]  # the support set's batch statistics in the inductive mode; otherwise empty


class AdaptiveLearner(Learner):
    # On a CPU, oneDNN's convolutions are up to four times as fast as XLA's.
    jit_compile = False
    tasks_per_prediction = 2
    tasks_per_cpu_group = 1
    can_be_inspected = True

    def __init__(self, settings: Settings, network: keras.Model) -> None:
        self.settings, self.model = settings, network
        self.transductive = not settings.inductive

    def vectorize(self, tasks: int) -> None:
        super().vectorize(tasks)
        if isinstance(self.model, AmlNetwork):
            self.model.convnet.convolve_by_patches()

    @abstractmethod
    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor) -> Weights:
        """The weights of each task of a batch, at test time. It changes no variable, and keeps no tape across steps."""

    @abstractmethod
    def update_task(self, task: Episodes) -> Update:
        """`update` for one task, whose tensors have no batch axis."""

    def initial_weights(self) -> Weights:
        return [tf.convert_to_tensor(variable) for variable in self.model.trainable_variables]

    def run(self, weights: Weights, rows: tf.Tensor, moments: Any = None, key: tf.Tensor | None = None) -> Prediction:
        frozen = [variable.value for variable in self.model.non_trainable_variables]
        return self.model.stateless_call(weights, frozen, rows, moments=moments or None, key=key)[0]

    def ready_for_queries(self, weights: Weights, support: tf.Tensor) -> Adapted:
        return Adapted(weights, [] if self.transductive else self.run(weights, support).moments)

    def run_queries(self, adapted: Adapted, query: tf.Tensor, key: tf.Tensor | None = None) -> Prediction:
        return self.run(adapted.weights, query, adapted.moments, key)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Adapted:
        weights = self.fine_tune(support, labels)
        return (
            Adapted(weights, []) if self.transductive else self.for_each_task(self.ready_for_queries, weights, support)
        )

    def predict(self, adapted: Adapted, query: tf.Tensor) -> tf.Tensor:
        return self.for_each_task(self.run_queries, adapted, query).logits

    def update(self, episodes: Episodes) -> Update:
        return self.mean_over_tasks(self.update_task, episodes)

    def inspect(self, episodes: Episodes) -> Inspection:
        def unadapted(support: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
            return self.run_queries(self.ready_for_queries(self.initial_weights(), support), query).logits

        before = self.for_each_task(unadapted, episodes.support, episodes.query)
        adapted = self.adapt(episodes.support, episodes.support_labels, self.settings.way)
        after = self.for_each_task(self.run_queries, adapted, episodes.query)
        scalars = {
            "accuracy/before_adaptation": accuracy(before, episodes.query_labels),
            "accuracy/after_adaptation": accuracy(after.logits, episodes.query_labels),
        }
        return Inspection(after.logits, scalars, after.probes)
