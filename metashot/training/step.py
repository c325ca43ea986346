"""One compiled training step."""

import tensorflow as tf

from metashot.configs.settings import Settings
from metashot.data.episodes import Episodes
from metashot.learners.base import Learner, Update
from metashot.training.optimizer import build_optimizer


def group_size(batch_size: int, most: int) -> int:
    """The largest size up to `most` that divides the batch: equal groups need one compilation."""
    return max(size for size in range(1, most + 1) if batch_size % size == 0)


class TrainingStep:
    """Works through a batch in groups of tasks that fit the CPU's cache, then applies their mean update."""

    def __init__(self, learner: Learner, settings: Settings) -> None:
        self.optimizer = build_optimizer(learner, settings)
        self._tasks_per_group = settings.tasks_per_group
        self._parallel = learner.groups_at_once
        self._update_group = tf.function(learner.update, jit_compile=learner.jit_compile, autograph=False)
        self.run = tf.function(self._run, autograph=False)

    def mean_update(self, episodes: Episodes) -> Update:
        tasks = episodes.support.shape[0]
        size = group_size(tasks, self._tasks_per_group)
        groups = tasks // size
        if groups == 1:
            return self._update_group(episodes)
        grouped = tf.nest.map_structure(lambda x: tf.reshape(x, [groups, size, *x.shape[1:]]), episodes)

        def update(index: tf.Tensor | int) -> Update:
            return self._update_group(tf.nest.map_structure(lambda x: x[index], grouped))

        # Groups may run side by side, but they are added in order, so the sum is the same in every run.
        def add_group(index: tf.Tensor, total: Update) -> tuple[tf.Tensor, Update]:
            return index + 1, tf.nest.map_structure(tf.add, total, update(index))

        one_group = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), grouped)
        outputs = self._update_group.get_concrete_function(one_group).structured_outputs
        zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), outputs)
        _, total = tf.while_loop(
            lambda index, _: index < groups, add_group, (0, zeros), parallel_iterations=self._parallel
        )
        return tf.nest.map_structure(lambda x: x / groups, total)

    def _run(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        gradients, metrics = self.mean_update(episodes)
        return {
            **metrics,
            "optimizer/gradient_norm": tf.linalg.global_norm(gradients),
            "optimizer/learning_rate": self.optimizer.apply(gradients),
        }
