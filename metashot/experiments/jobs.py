"""A job is one result to make: an evaluation, perhaps of a run that is still to be trained."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from metashot.data.catalogue import SOURCES
from metashot.data.spec import DataSpec
from metashot.evaluation.request import EvaluationRequest
from metashot.heads.catalogue import head_named
from metashot.inputs.resolving import resolve_data
from metashot.presets.catalogue import ALL_PRESETS, PRETRAINING_PRESETS
from metashot.presets.overrides import override
from metashot.presets.settings import RunSettings
from metashot.runs.folder import RunFolder
from metashot.runs.opening import open_scored


@dataclass(frozen=True)
class Training:
    preset: str
    changes: Mapping[str, object]
    steps: int
    folder: Path  # where it goes, unless another run lies there
    data_dir: str | None = None
    device: str = "auto"
    pretraining: "Training | None" = None  # which makes its backbone
    extends: bool = True  # whether a run of fewer steps goes on, or stays as it is

    @property
    def settings(self) -> RunSettings:
        return override(ALL_PRESETS[self.preset], {**self.changes, "steps": self.steps})

    @property
    def data(self) -> DataSpec:
        return resolve_data(self.settings, self.data_dir)

    @property
    def is_pretraining(self) -> bool:
        return self.preset in PRETRAINING_PRESETS

    @property
    def is_on_fixed_features(self) -> bool:
        return not getattr(self.settings, "trains_backbone", True)

    @property
    def steps_done(self) -> int:
        return RunFolder(self.folder).step


@dataclass(frozen=True)
class Job:
    label: str = field(compare=False)
    evaluation: EvaluationRequest
    file: Path  # of its result; a relative one lies in the run's folder
    training: Training | None = None

    @property
    def is_on_fixed_features(self) -> bool:
        asked = self.evaluation
        if self.training:
            return self.training.is_on_fixed_features
        if asked.ckpt:
            return len(open_scored(asked.ckpt).checkpoint.run.data["row_shape"]) == 1
        if asked.method and head_named(asked.method).trains_backbone:
            return False
        return asked.backbone is not None or not SOURCES[asked.dataset or ""].holds_images

    def in_folder(self, training: Training) -> "Job":
        """Points the job at its run, once it is known where that lies."""
        evaluation = replace(self.evaluation, ckpt=training.folder)
        file = self.file if self.file.is_absolute() else training.folder / self.file
        return Job(self.label, evaluation, file, training)


def usual_tasks_of(jobs: Iterable[Job]) -> int:
    """Gives one default number of tasks for jobs whose results are to be compared."""
    return min(job.evaluation.task_count(job.is_on_fixed_features) for job in jobs)


def _line(command: str, flags: Mapping[str, object], settings: Mapping[str, object]) -> str:
    words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    return shlex.join(["metashot", command, *words, *(f"--set={name}={value}" for name, value in settings.items())])


def _training_line(training: Training) -> str:
    flags = {"config": training.preset, "workdir": training.folder, "steps": training.steps}
    where = {"data_dir": training.data_dir, "device": None if training.device == "auto" else training.device}
    return _line("pretrain" if training.is_pretraining else "train", flags | where, training.changes)


def _evaluation_line(job: Job) -> str:
    asked = job.evaluation
    given = {part.name: getattr(asked, part.name) for part in fields(asked) if part.name != "settings"}
    flags = {name: value for name, value in given.items() if value != getattr(EvaluationRequest, name)}
    return _line("evaluate", flags | {"json": job.file}, asked.settings)


def shell_lines(jobs: Iterable[Job]) -> Iterator[str]:
    """Yields independent shell lines: jobs that wait for the same training share one."""
    lines: dict[Path, list[str]] = {}
    for job in jobs:
        runs = [run for run in (job.training and job.training.pretraining, job.training) if run]
        commands = lines.setdefault(runs[0].folder if runs else job.file, [])
        commands += [*map(_training_line, runs), _evaluation_line(job)]
    for commands in lines.values():
        yield " && ".join(dict.fromkeys(commands))
