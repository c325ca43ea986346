"""The one runner of jobs. It repeats no work whose key is unchanged, and it never discards a trained run."""

import glob
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from metashot.data.catalogue import reading_once
from metashot.evaluation.evaluate import evaluate, key_of
from metashot.evaluation.result import Result, read_result
from metashot.experiments import worker
from metashot.experiments.jobs import Job, Training, shell_lines
from metashot.inputs.loading import load_inputs
from metashot.presets.catalogue import ALL_PRESETS
from metashot.presets.overrides import differences
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.folder import READ_IN_TRAINING, RunFolder
from metashot.runs.restoring import code_behind
from metashot.training.train import TrainingRequest, start
from metashot.utils.console import note, say
from metashot.utils.errors import MetashotError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, json_with


def train(training: Training) -> None:
    budget = {"steps": training.steps}
    start(
        TrainingRequest(
            training.preset, ALL_PRESETS, training.folder, training.data_dir, budget, training.changes, training.device
        )
    )


def _is_same_recipe(stored: Checkpoint, training: Training) -> bool:
    settings = training.settings
    free = set(settings.bookkeeping) - training.changes.keys() | ({"steps"} if training.extends else set())
    is_alike = stored.run.preset == training.preset and differences(stored.run.settings, settings).keys() <= free
    return is_alike and stored.progress.step <= training.steps


def _what_has_changed(stored: Checkpoint, training: Training) -> str | None:
    """Says what has changed since a run of the same recipe was trained."""
    inputs = load_inputs(training.settings, training.data)
    if stored.run.users_code != code_behind(training.settings, inputs.backbone):
        return "was trained with another version of your own code"
    return stored.run.change_in(inputs.described().provenance(), READ_IN_TRAINING)


class Runner:
    def __init__(self, in_subprocesses: bool = False) -> None:
        """Makes a runner that, with `in_subprocesses`, trains and scores each run in a process of its own."""
        self._in_subprocesses = in_subprocesses
        self._places: dict[str, Path] = {}
        self._found: dict[str, Result] = {}  # the results that `left` has seen to be current

    def _call(self, function: Callable[..., Any], argument: Any) -> Any:
        return worker.run_in_subprocess(function, argument) if self._in_subprocesses else function(argument)

    def _folder_for(self, training: Training) -> Path:
        """Finds the folder of an earlier run of the same recipe on the same data, or else a new one."""
        wanted, changes = training.folder, []
        for folder in sorted(wanted.parent.glob(f"{glob.escape(wanted.name)}*")):
            stored = RunFolder(folder).newest()
            if stored and _is_same_recipe(stored, training):
                change = _what_has_changed(stored, training)
                if change is None:
                    return folder
                changes.append(f"{folder} {change}")
        names = (wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}") for number in count(1))
        free = next(name for name in names if not RunFolder(name).has_begun and name not in self._places.values())
        if changes:
            note(f"{changes[-1]}. That run stays as it is, and a new one goes to {free}")
        return free

    def _placed(self, training: Training) -> Training:
        if training.pretraining:
            pretraining = self._placed(training.pretraining)
            changes = {**training.changes, "backbone": str(pretraining.folder)}
            training = replace(training, changes=changes, pretraining=pretraining)
        if repr(training) not in self._places:
            self._places[repr(training)] = self._folder_for(training)
        return replace(training, folder=self._places[repr(training)])

    def placed(self, job: Job) -> Job:
        """Gives the job the folder in which its run lies, or is to lie."""
        return job.in_folder(self._placed(job.training)) if job.training else job

    def _finished(self, job: Job) -> Result | None:
        if not job.file.is_file() or (job.training and job.training.steps_done < job.training.steps):
            return None
        with suppress(MetashotError):  # doing the job will say what is wrong
            stored = read_result(job.file)
            return stored if stored.key == key_of(job.evaluation) else None
        return None

    @reading_once()
    def left(self, jobs: Iterable[Job]) -> list[Job]:
        """Lists the jobs that are still to be done, placed."""
        left = []
        for job in jobs:
            try:
                placed = self.placed(job)
            except MetashotError:  # as when its data is only on the cluster
                placed = job.in_folder(job.training) if job.training else job
            if finished := self._finished(placed):
                self._found[repr(placed)] = finished
            else:
                left.append(placed)
        return left

    def commands(self, jobs: Iterable[Job]) -> list[str]:
        return list(shell_lines(self.left(jobs)))

    def result(self, job: Job) -> Result:
        if job.training and job.training.pretraining:
            pretraining = self._placed(job.training.pretraining)
            if pretraining.steps_done < pretraining.steps:
                self._call(train, pretraining)
        job = self.placed(job)
        if finished := self._found.get(repr(job)) or self._finished(job):
            return finished
        say(f"{job.label}: {job.training.folder}" if job.training else job.label)
        target = OutputFile(job.file, Flag("workdir"), json_with("per_task"))
        if job.training and not _is_trained(job.training):
            self._call(train, job.training)
        result = self._call(evaluate, job.evaluation)
        target.write(result.to_json())
        return result


def _is_trained(training: Training) -> bool:
    newest = RunFolder(training.folder).newest()
    return newest is not None and newest.progress.step == training.steps and newest.progress.is_validated
