"""Meta-training a learner on episodes."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import takewhile

import numpy as np
import tensorflow as tf

from metashot.configs.settings import Settings
from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.labelled import Dataset
from metashot.data.sampling import TaskShape
from metashot.evaluation.evaluator import Evaluator
from metashot.evaluation.statistics import mean_and_ci95
from metashot.learners.registry import build_learner
from metashot.training.board import Board
from metashot.training.job import VALIDATION_SEED, Job
from metashot.training.step import TrainingStep

_TASKS_SHOWN = 8


class MetaTraining(Job):
    accuracy_tag = "accuracy/query"
    memory_settings = "tasks_per_group, batch_size, way, shot or query"

    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self.settings = settings
        pools = [dataset.splits[split] for split in settings.trained_on]
        shape = TaskShape(settings.way, settings.shot, settings.query)
        self.episodes = EpisodeSource(
            pools, TaskShape(*settings.training_shape), settings.seed, "train", settings.task_pool
        )
        self._validation = EpisodeSource([dataset.splits["val"]], shape, VALIDATION_SEED, "val")
        self.learner = build_learner(settings, dataset.row_shape)
        self.learner.calibrate(dataset.splits["train"])
        self.step = TrainingStep(self.learner, settings)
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
        return self.episodes.batches(self.settings.batch_size, self.settings.steps, first)

    def take_step(self, batch: Episodes) -> Mapping[str, tf.Tensor]:
        return self.step.run(batch)

    def validate(self, board: Board, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        per_task = np.fromiter(takewhile(lambda _: not stopped(), self.validator), float)
        if stopped():
            return None
        if self.learner.can_be_inspected:
            board.inspection(step, self._shown, self._inspect(self._shown))
        return dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task), strict=True))
