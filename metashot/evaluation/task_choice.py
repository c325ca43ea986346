"""Which tasks are scored: drawn ones of one shape, Meta-Dataset's, all-way ones, or those of a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from metashot.data.all_way import all_way_draws, together
from metashot.data.labelled import LabelledSet
from metashot.data.meta_dataset import meta_dataset_tasks
from metashot.data.protocol import Protocol
from metashot.data.task_files import ListedTask, TaskFile
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.subjects import Subject
from metashot.inputs.reading import Inputs
from metashot.methods.catalogue import has_fixed_way
from metashot.scoring.evaluator import VALIDATION_SEED
from metashot.utils.errors import UserError
from metashot.utils.flags import Change, Flag

_MOST_TUNING_TASKS = 600
_FINE_TUNING_TASKS = 5  # as in P>M>F


@dataclass(frozen=True)
class Tasks:
    split: str
    count: int
    seed: int
    protocol: Protocol
    parts: list[LabelledSet]  # of the files, from which they take their rows
    listed: Sequence[ListedTask] = ()  # in place of drawn ones of one shape

    @property
    def files(self) -> LabelledSet:
        return together(self.parts)

    def rows(self, inputs: Inputs) -> LabelledSet:
        """Returns the same set as a model takes it."""
        return together(list(map(inputs.rows, self.parts)))


def data_folder(subject: Subject) -> Path:
    """Finds the folder from which the paths in a file of tasks start."""
    root = subject.inputs.spec.root
    found = subject.task_settings.source.find(root) or root
    return found.parent if found.is_file() else found


def task_count(asked: EvaluationRequest, subject: Subject) -> int:
    return asked.task_count(subject.inputs.gives_features)


def _check_way(tasks: Tasks, subject: Subject, where: object) -> None:
    if subject.trained and has_fixed_way(subject.task_settings):
        for number, task in enumerate(tasks.listed):
            if len(task.classes) != subject.task_settings.way:
                raise UserError(
                    f"{where}, task {number} (counted from 0) has {len(task.classes)} classes, and this run's "
                    f"output layer has one unit for each of {subject.task_settings.way}. Use another method."
                )


def _drawn(asked: EvaluationRequest, subject: Subject, split: str, count: int, seed: int) -> Tasks:
    files = subject.inputs.files
    if asked.all_way:
        parts, listed = all_way_draws(files, split, subject.task_settings.shot, seed, count)
        return Tasks(split, count, seed, asked.protocol, parts, listed)
    pool = files.split(split)
    listed = meta_dataset_tasks(pool, split, seed, count) if asked.sampler else []
    return Tasks(split, count, seed, asked.protocol, [pool], listed)


def scored_tasks(asked: EvaluationRequest, subject: Subject, file: TaskFile | None) -> Tasks:
    tasks = _drawn(asked, subject, asked.split, task_count(asked, subject), asked.seed)
    if file:
        listed = file.tasks_in(tasks.files, data_folder(subject))
        tasks = replace(tasks, count=len(listed), listed=listed)
    _check_way(tasks, subject, file.path if file else f"With {Flag('all_way')}")
    return tasks


def validation_tasks(asked: EvaluationRequest, subject: Subject, scored: Tasks) -> Tasks:
    """Draws the tasks that choose a head's settings."""
    assert subject.head
    if subject.head.trains_backbone and not asked.all_way and "val" not in subject.inputs.files.splits:
        raise UserError(
            f"{subject.name} takes its rate from validation classes, and there are none apart from those that are "
            f"scored. State it, as in {Change('rate', '1e-4')}."
        )
    most = _FINE_TUNING_TASKS if subject.head.trains_backbone else _MOST_TUNING_TASKS
    return _drawn(asked, subject, "val", min(scored.count, most), VALIDATION_SEED)
