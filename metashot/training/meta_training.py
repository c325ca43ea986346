"""Meta-training a learner on episodes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import takewhile

import numpy as np
import tensorflow as tf

from metashot.configs.settings import Settings
from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.labelled import Dataset
from metashot.data.resident import ResidentEpisodes, fits_on_a_device
from metashot.data.sampling import TaskShape
from metashot.evaluation.evaluator import Evaluator
from metashot.evaluation.statistics import mean_and_ci95
from metashot.learners.registry import build_learner
from metashot.training.board import Board
from metashot.training.devices import Devices
from metashot.training.job import VALIDATION_SEED, Job
from metashot.training.step import ResidentSteps, TrainingStep, group_size

_TASKS_SHOWN = 8
_MOST_STEPS_A_CALL = 25  # a signal waits for the call to end


class MetaTraining(Job):
    accuracy_tag = "accuracy/query"
    memory_settings = "tasks_per_group, which changes no result; or else batch_size, way, shot or query"

    def __init__(self, settings: Settings, dataset: Dataset, devices: Devices | None = None) -> None:
        self.settings, self.devices = settings, devices or Devices()
        pools = [dataset.splits[split] for split in settings.trained_on]
        tasks = (pools, TaskShape(*settings.training_shape), settings.seed, "train", settings.task_pool)
        self.episodes = EpisodeSource(*tasks)
        shape = TaskShape(settings.way, settings.shot, settings.query)
        self._validation = EpisodeSource([dataset.splits["val"]], shape, VALIDATION_SEED, "val")
        with self.devices.replicating():
            self.learner = build_learner(settings, dataset.row_shape)
            self.learner.calibrate(dataset.splits["train"])
            self.step = TrainingStep(self.learner, settings, self.devices)
        self.resident = None
        if self.step.is_fused and fits_on_a_device(pools):
            self.resident = ResidentSteps(self.step, ResidentEpisodes(*tasks))
        self.steps_a_call = group_size(math.gcd(settings.log_every, settings.validate_every), _MOST_STEPS_A_CALL)
        self.validator = Evaluator(self.learner, self._validation, settings.validation_tasks)
        self._inspect = tf.function(self.learner.inspect, autograph=False)
        self.model = self.learner.model
        self.state = {"weights": self.learner.variables, "optimizer": self.step.optimizer.variables}
        if settings.train_on_val:
            self.selects_best, self.validation_remark = False, " (on classes that it trains on)"

    @cached_property
    def _shown(self) -> Episodes:
        return self._validation.batches(_TASKS_SHOWN, 1).get_single_element()

    def batches(self, first: int) -> tf.data.Dataset:
        settings, devices = self.settings, self.devices
        return self.episodes.batches(settings.batch_size, settings.steps, first, devices.worker, devices.workers)

    def take_step(self, batch: Episodes) -> Mapping[str, tf.Tensor]:
        return self.step.run(batch)

    def steps(self, first: int) -> Iterator[list[dict[str, float]]]:
        if not self.resident:
            yield from super().steps(first)
            return
        rows, most = self.devices.copy_to_each(self.resident.episodes.rows()), self.steps_a_call
        while first < self.settings.steps:
            count = most if first % most == 0 and first + most <= self.settings.steps else 1
            taken = self.resident.run(rows, tf.constant(first, tf.int64), count)
            yield [dict(zip(taken, values, strict=True)) for values in np.transpose(list(taken.values())).tolist()]
            first += count

    def validate(self, board: Board, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        per_task = np.fromiter(takewhile(lambda _: not stopped(), self.validator), float)
        if stopped():
            return None
        if self.learner.can_be_inspected:
            board.inspection(step, self._shown, self._inspect(self._shown))
        return dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task), strict=True))
