"""An episodic learner on a backbone that trains with it."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.learners.base import EpisodicLearner, Learner, Update
from metashot.models.network import as_vectors, by_name, is_statistic
from metashot.models.noise import fork


class EndToEnd(Learner):
    """In training, batch norm takes its statistics from one task's support and queries together."""

    convolves = True

    def __init__(self, backbone: keras.Model, learner: EpisodicLearner) -> None:
        self.model, self.learner, self.settings = backbone, learner, learner.settings
        self.transductive, self.jit_compile = learner.transductive, learner.jit_compile
        self.can_vectorize = self.settings.backbone.removesuffix("_strided") == "conv4" and learner.can_vectorize
        self.familiarity, self.stacks_tensors = learner.familiarity, learner.stacks_tensors  # type: ignore[method-assign]

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return by_name([*self.model.variables, *self.learner.variables.values()])

    def _as_taken(self, features: tf.Tensor, tasks: int) -> tf.Tensor:
        features = features if self.learner.takes_maps else as_vectors(features)
        return tf.reshape(features, [tasks, -1, *features.shape[1:]])

    def _features(self, images: tf.Tensor) -> tf.Tensor:
        """[B,n,…] to [B,n,d], with the running statistics."""
        return self._as_taken(self.model(tf.reshape(images, [-1, *images.shape[2:]]), training=False), images.shape[0])

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self.learner.adapt(self._features(support), labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self.learner.predict(adapted, self._features(query))

    def _embedded(self, task: Episodes) -> tuple[Episodes, list[tf.Tensor]]:
        """A batch of this one task as features, in training mode, and the running statistics as it would move them."""
        others = self.model.non_trainable_variables
        values = [
            tf.cast(fork(task.key, f"layer {number}"), variable.dtype)
            if variable.name == "seed_generator_state"
            else variable.value
            for number, variable in enumerate(others)
        ]
        weights = [variable.value for variable in self.model.trainable_variables]
        images, rows = tf.concat([task.support, task.query], 0), task.support.shape[0]
        features, moved = self.model.stateless_call(weights, values, images, training=True)
        support, query = tf.split(self._as_taken(features, 1), [rows, images.shape[0] - rows], 1)
        embedded = tf.nest.map_structure(lambda x: x[None], task)._replace(support=support, query=query)
        return embedded, [new for new, variable in zip(moved, others, strict=True) if is_statistic(variable)]

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        def of_task(task: Episodes) -> tuple[tf.Tensor, list[tf.Tensor]]:
            embedded, statistics = self._embedded(task)
            return self.learner.training_logits(embedded, way)[0], statistics

        logits, statistics = self.for_each_task(of_task, episodes)
        self.track([tf.reduce_mean(of_tasks, 0) for of_tasks in statistics])
        return logits

    def update_task(self, task: Episodes) -> Update:
        with tf.GradientTape() as tape:
            embedded, statistics = self._embedded(task)
            metrics = self.learner.measure(embedded)
        return Update(self.gradients(tape, metrics["loss/total"]), metrics, statistics)

    def update(self, episodes: Episodes) -> Update:
        return self.mean_over_tasks(self.update_task, episodes)

    def track(self, statistics: list[tf.Tensor]) -> None:
        for variable, value in zip(filter(is_statistic, self.model.non_trainable_variables), statistics, strict=True):
            variable.assign(value)

    def learned_backbone(self, images: Callable[[], np.ndarray]) -> tuple[None, keras.Model]:
        return None, self.model
