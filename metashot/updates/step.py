"""Compiled training steps."""

from typing import Any

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.resident import ResidentEpisodes
from metashot.execution.devices import Devices
from metashot.execution.gpu_memory import fitting_group, group_size
from metashot.execution.plan import plan_for
from metashot.methods.base import Learner, Update
from metashot.methods.episodic import Search
from metashot.models.augmentation import Augmentation
from metashot.models.noise import fork
from metashot.presets.settings import Settings
from metashot.updates.optimizer import build_optimizer
from metashot.utils.errors import UserError

Metrics = dict[str, tf.Tensor]


class MeanUpdate:
    """Works through one device's share of a batch in groups of tasks, and averages their updates."""

    def __init__(
        self, learner: Learner, settings: Settings, row_shape: tuple[int, ...], devices: Devices | None = None
    ) -> None:
        self.devices = devices = devices or Devices()
        if learner.hints.is_sequential and devices.count > 1:
            raise UserError(
                f"{type(learner).__name__} takes its tasks one after another, so it cannot use {devices.count} "
                "devices. Unset TF_CONFIG, and choose one GPU with CUDA_VISIBLE_DEVICES."
            )
        self.batch_size, self.share = settings.batch_size, devices.share(settings.batch_size)
        wants_fusing = devices.kind == "gpu" or settings.tasks_per_group >= settings.batch_size
        vectorized = self.share if wants_fusing else 0
        self.plan = plan_for(learner, settings.training_shape, row_shape, settings.tasks_per_group, vectorized)
        self.validation_plan = plan_for(
            learner, (settings.way, settings.shot, settings.query), row_shape, settings.tasks_per_group, vectorized
        )
        self.is_fused, self._learner = self.plan.is_vectorized, learner
        self._augment = Augmentation()
        if settings.trains_backbone:
            self._augment = Augmentation(settings.shift, settings.flip, settings.crop_area, settings.jitter)
        self.group = group_size(self.share, self.plan.tasks_per_group)  # tracing lowers it to what a GPU holds
        self._update_group = self.plan.compile(self._update, trains=True)

    def _update(self, episodes: Episodes) -> Update:
        support = self._augment(episodes.support, fork(episodes.key, "augmented support"))
        query = self._augment(episodes.query, fork(episodes.key, "augmented query"))
        return self._learner.update(episodes._replace(support=support, query=query))

    def mean_update(self, episodes: Episodes) -> Update:
        tasks = episodes.support.shape[0]
        size = group_size(tasks, self.group)
        if self.is_fused:
            self.group = size = fitting_group(self._update_group, episodes, size)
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
            lambda index, _: index < groups, add_group, (0, zeros), parallel_iterations=self.plan.groups_at_once
        )
        return tf.nest.map_structure(lambda x: x / groups, total)


class TrainingStep(MeanUpdate):
    """Averages the updates of all devices, and applies them once.

    A GPU's step is *fused*: a single XLA computation, optimiser included. A CPU's is too, if `tasks_per_group` asks
    for the whole batch.
    """

    def __init__(
        self, learner: Learner, settings: Settings, row_shape: tuple[int, ...], devices: Devices | None = None
    ) -> None:
        super().__init__(learner, settings, row_shape, devices)
        self.optimizer = build_optimizer(learner, settings)
        self.run = self._compile_step()

    def _compile_step(self) -> Any:
        return self.compile_whole(lambda episodes: self.devices.run(self._step, self.devices.split(episodes)))

    def halve_group(self) -> None:
        self.group = group_size(self.share, self.group // 2)
        self.run = self._compile_step()

    def compile_whole(self, function: Any) -> Any:
        """Compiles a step.

        Devices exchange their updates outside XLA, so with several, only each one's own part is fused.
        """
        return tf.function(function, jit_compile=self.is_fused and self.devices.count == 1, autograph=False)

    def apply(self, own: Update) -> Metrics:
        """Reduces, then clips, then applies. Keras's optimisers would clip each device's part before reducing."""
        gradients, metrics, statistics = self.devices.mean(own)
        self._learner.track(statistics)
        return {
            **metrics,
            "optimizer/gradient_norm": tf.linalg.global_norm(gradients),
            "optimizer/learning_rate": self.optimizer.apply(gradients),
        }

    def _step(self, episodes: Episodes) -> Metrics:
        return self.apply(self.mean_update(episodes))


class SearchStep(TrainingStep):
    """Moves to the next candidate, and measures it."""

    _learner: Search

    def _update(self, episodes: Episodes) -> Update:
        return Update([], self._learner.measure(episodes))

    def apply(self, own: Update) -> Metrics:
        self._learner.try_candidate(self.optimizer.variables["step"].assign_add(1))
        return self.devices.mean(own.metrics)


class ResidentSteps:
    """Several fused steps in one call, which draw their own tasks from rows that stay on the device."""

    def __init__(self, step: TrainingStep, episodes: ResidentEpisodes) -> None:
        self._step, self.episodes = step, episodes
        self._update = tf.function(self._sample_and_update, jit_compile=True, autograph=False)
        self.run = step.compile_whole(self._run)

    def _sample_and_update(self, rows: tf.Tensor, first_task: tf.Tensor) -> Update:
        return self._step.mean_update(self.episodes(rows, first_task, self._step.share))

    def _take_step(self, rows: tf.Tensor, number: tf.Tensor) -> Metrics:
        step = self._step
        first_task = number * step.batch_size + tf.cast(step.devices.number(), tf.int64) * step.share
        return step.apply(self._update(rows, first_task))

    def _run(self, rows: tf.Tensor, first: tf.Tensor, count: int) -> Metrics:
        """Returns each metric of steps `first` to `first + count - 1`. A fixed `count` spares a GPU asking the host."""
        if count == 1:
            return {tag: value[None] for tag, value in self._step.devices.run(self._take_step, rows, first).items()}
        tags: list[str] = []

        def take_step(index: tf.Tensor, taken: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            metrics = self._step.devices.run(self._take_step, rows, first + tf.cast(index, tf.int64))
            tags[:] = metrics
            return index + 1, taken.write(index, tf.stack(list(metrics.values())))

        start = (0, tf.TensorArray(tf.float32, count))
        _, taken = tf.while_loop(lambda index, _: index < count, take_step, start, parallel_iterations=1)
        return dict(zip(tags, tf.unstack(taken.stack(), len(tags), axis=1), strict=True))
