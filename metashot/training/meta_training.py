"""Meta-training a learner on episodes."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes, EpisodeSource
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.resident import ResidentEpisodes, fits_on_a_device
from metashot.data.tasks import TaskShape
from metashot.execution.devices import Devices
from metashot.execution.gpu_memory import group_size
from metashot.heads.centroid import Centroid
from metashot.methods.base import MakeBackbone
from metashot.methods.catalogue import METHODS, build_learner
from metashot.presets.settings import Settings
from metashot.runs.checkpoint import Run
from metashot.scoring.evaluator import VALIDATION_SEED, Evaluator
from metashot.training.board import Board
from metashot.training.job import TrainingJob
from metashot.training.stray_variables import check_no_stray_variables
from metashot.training.warm_start import warm_start
from metashot.updates.step import ResidentSteps, SearchStep, TrainingStep
from metashot.utils.console import say
from metashot.utils.errors import UserError
from metashot.utils.flags import Change
from metashot.utils.reuse import users_code
from metashot.utils.statistics import mean_and_ci95

_TASKS_SHOWN = 8
_MOST_STEPS_A_CALL = 25  # a signal waits for the call to end


class MetaTraining(TrainingJob):
    accuracy_tag = "accuracy/query"

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        devices: Devices | None = None,
        pretrained: MakeBackbone | None = None,
    ) -> None:
        self.settings, self.devices = settings, devices or Devices()
        pools = [dataset.split(split) for split in settings.trained_on]
        tasks = (pools, settings.training_shape, settings.seed, "train", settings.task_pool)
        self.episodes = EpisodeSource(*tasks)
        shape = TaskShape(settings.way, settings.shot, settings.query)
        self._validation = EpisodeSource([dataset.split("val")], shape, VALIDATION_SEED, "val")
        with self.devices.replicating():
            self.learner = learner = build_learner(settings, dataset.row_shape, pretrained)
        learner.calibrate(pools[0])  # outside that scope, in which it could take no gradient
        if users_code([METHODS[settings.method]]):
            self._probe(dataset.row_shape, pools[0], pretrained)
        if learner.descends and not learner.trainable_variables:
            raise UserError(
                f"{settings.method} has no weights of its own, so on fixed features it has nothing to train. Add "
                f"{Change('freeze_backbone', 'false')}, or score a head with no run: evaluate.py --method=simpleshot"
            )
        with self.devices.replicating():
            kind = TrainingStep if learner.descends else SearchStep
            self.step = kind(learner, settings, dataset.row_shape, self.devices)
        self.resident = None
        if self.step.is_fused and fits_on_a_device(pools):
            self.resident = ResidentSteps(self.step, ResidentEpisodes(*tasks))
        self.steps_a_call = group_size(math.gcd(settings.log_every, settings.validate_every), _MOST_STEPS_A_CALL)
        self.validator = Evaluator(
            self.learner, self._validation, settings.validation_tasks, self.step.validation_plan, with_loss=True
        )
        self._inspect = replace(self.step.validation_plan, jit_compile=False).compile(learner.inspect)
        self.trainable, self._train = learner.trainable_variables, pools[0]
        self.state = {"weights": self.learner.variables, "optimizer": self.step.optimizer.variables}
        if settings.train_on_val:
            self.selects_best, self.validation_remark = False, " (on classes that it trains on)"

    def _probe(self, row_shape: tuple[int, ...], train: LabelledSet, pretrained: MakeBackbone | None) -> None:
        learner = self.learner
        if self.devices.count > 1:  # a graph would name the replicas of its variables
            learner = build_learner(self.settings, row_shape, pretrained)
            learner.calibrate(train)
        first_task = next(self.episodes.arrays(1, 1))
        check_no_stray_variables(learner, first_task.episodes.as_tensors())

    @cached_property
    def _baseline(self) -> float:
        """The nearest centroid's accuracy on the validation tasks, from the rows that the learner is given."""
        centroid = Centroid()
        centroid.calibrate(self._train)
        return float(np.mean(list(Evaluator(centroid, self._validation, self.settings.validation_tasks))))

    def start_from_another_run(self, run: Run) -> list[dict[str, Any]]:
        return warm_start(run, self.learner) if self.settings.start_from else []

    def take_less_memory(self) -> bool:
        if self.step.group == 1:
            return False
        self.step.halve_group()
        if self.devices.workers > 1:  # the others would wait for this one
            raise UserError(
                f"Out of memory. Start all workers again with {Change('tasks_per_group', self.step.group)}, "
                "which changes no result."
            )
        self.resident = self.resident and ResidentSteps(self.step, self.resident.episodes)
        say(f"Memory ran out. Going back to the last checkpoint, with tasks in groups of {self.step.group}.")
        return True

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

    def validate(self, board: Board | None, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        per_task = np.fromiter(takewhile(lambda _: not stopped(), self.validator), float)
        if stopped():
            return None
        if board:
            self._show_validation(board, step)
        return dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task), strict=True))

    def _show_validation(self, board: Board, step: int) -> None:
        board.scalars(step, {"loss/validation": self.validator.loss, "accuracy/baseline": self._baseline})
        if self.learner.can_be_inspected:  # a task at a time, which takes no more memory than validating
            shown = list(self._validation.batches(1, _TASKS_SHOWN))
            learned = {variable.path: variable for variable in self.learner.other_variables() if variable.trainable}
            board.inspection(step, shown[0], list(map(self._inspect, shown)), learned)
