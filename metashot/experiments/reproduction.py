"""Does what one of the papers' tables still lacks, and gathers its outcome."""

import json
from contextlib import suppress
from typing import Any

from metashot.data.catalogue import why_missing
from metashot.evaluation.papers import Experiment
from metashot.evaluation.result import Result
from metashot.experiments.duration import expected_seconds
from metashot.experiments.jobs import Job, Training
from metashot.experiments.outcome import Finding, Outcome
from metashot.experiments.plan import ReproductionRequest, plan
from metashot.experiments.runner import Runner
from metashot.utils.console import say
from metashot.utils.errors import DataError, MetashotError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, json_with
from metashot.utils.reuse import reuse_key
from metashot.utils.text import duration_in_words

_ANALYSIS_VERSION = 2


class Reproduction:
    def __init__(self, experiment: Experiment, request: ReproductionRequest) -> None:
        self.experiment, self.request = experiment, request
        self._plan = plan(experiment, request)
        self._runner = Runner(in_subprocesses=True)
        self._trains = experiment.shows != "seconds"  # a timing needs neither data nor trained weights
        self._faulty_data: dict[str, str] = {}
        self.failed = False

    def _missing(self, training: Training) -> str | None:
        """Says what to fetch before this run can be trained."""
        before = training.pretraining
        if before and before.steps_done < before.steps and (why := self._missing(before)):
            return f"{why} A row that is not about its backbone takes another, by --set=backbone=RUN."
        dataset = training.settings.dataset
        return self._faulty_data.get(dataset) or why_missing(training.data)

    def _is_wanted(self, job: Job) -> bool:
        return job.training is not None and self.request.only in job.training.preset

    def _wanted(self) -> list[Job]:
        return [job for _, jobs in self._plan for job in jobs if self._trains and self._is_wanted(job)]

    def commands(self) -> list[str]:
        return self._runner.commands(self._wanted())

    def forecast(self) -> str:
        if not self._trains:
            return f"{self.experiment.source} takes about a minute."
        left = [job.training for job in self._runner.left(self._wanted()) if job.training]
        possible = [training for training in left if not self._missing(training)]
        runs = {run.folder: run for run in (*possible, *(one.pretraining for one in possible)) if run}
        lacking = f"; {len(left) - len(possible)} lack their data" if len(possible) < len(left) else ""
        to_do = f"{self.experiment.source}: {len(possible)} results to make{lacking}."
        if not runs:
            return to_do
        time = duration_in_words(expected_seconds(runs.values(), self.request.tasks))
        return f"{to_do} Expect roughly {time} on this machine, besides preparing data. The same command resumes."

    def _analysis(self, job: Job, result: Result | None) -> dict[str, Any] | None:
        shows = self.experiment.shows
        if shows in ("accuracy", "curves"):
            return None
        from metashot.experiments.analyses import analyse

        training = self._runner.placed(job).training if result else job.training
        assert training
        if result is None:
            return analyse(shows, training)
        path = training.folder / "results" / f"{shows}-{training.steps}steps.json"
        key = reuse_key(shows=shows, run=result.key)
        with suppress(OSError, ValueError, KeyError):
            if (stored := json.loads(path.read_bytes()))["key"] == key:
                return stored["analysis"]
        target = OutputFile(path, Flag("workdir"), json_with("analysis"))
        analysis = analyse(shows, training)
        target.write({"format_version": _ANALYSIS_VERSION, "key": key, "analysis": analysis})
        return analysis

    def _finding(self, jobs: list[Job]) -> Finding:
        training = jobs[0].training
        assert training
        try:
            if not self._trains:
                return Finding(analysis=self._analysis(jobs[0], None))
            if missing := self._missing(training):
                return Finding(problem=missing)
            if not self._is_wanted(jobs[0]) and self._runner.left(jobs):
                return Finding(problem="Left out by --only.")
            results = [self._runner.result(job) for job in jobs]
            return Finding(results, self._analysis(jobs[0], results[0]))
        except MetashotError as error:
            say(f"Error: {error}")
            if isinstance(error, DataError) and not training.pretraining:  # such as a failed download
                self._faulty_data[training.settings.dataset] = str(error)
            self.failed = True
            return Finding(problem=str(error))

    def run(self) -> Outcome:
        return Outcome(self.experiment, {cell.key: self._finding(jobs) for cell, jobs in self._plan})
