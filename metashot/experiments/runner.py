"""Does what a table still lacks, and gathers its outcome."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from metashot import api
from metashot.data.catalogue import why_missing
from metashot.evaluation.papers import Cell, Experiment
from metashot.evaluation.results import Result, read_result
from metashot.experiments import worker
from metashot.experiments.duration import expected_seconds, in_words
from metashot.experiments.outcome import Finding, Outcome
from metashot.experiments.plan import Request, Run, commands, plan
from metashot.runs.inputs import data_root, read_inputs
from metashot.utils.console import say
from metashot.utils.errors import DataError, MetashotError
from metashot.utils.outputs import OutputFile, json_with


class Reproduction:
    def __init__(self, experiment: Experiment, request: Request) -> None:
        self.experiment, self.request, self._plan = experiment, request, plan(experiment, request)
        self._trains = experiment.shows != "seconds"  # a timing needs neither data nor trained weights
        self._where: dict[str, Any] = {"data_dir": request.data_dir, "device": request.device}
        self._splits: dict[str, Any] = {}
        self._faulty_data: dict[str, str] = {}
        self.failed = False

    def _missing(self, run: Run) -> str | None:
        """What to fetch before this run can be trained."""
        root, downloads = data_root(self.request.data_dir)
        if (before := run.pretraining) and before.steps_done < before.steps and (why := self._missing(before)):
            return f"{why} A row that is not about its backbone takes another, by --set=backbone=RUN."
        dataset = run.settings.dataset
        return self._faulty_data.get(dataset) or why_missing(dataset, root, downloads)

    def _unfinished(self) -> list[tuple[Cell, Run]]:
        work = [(cell, run) for cell, runs in self._plan for run in runs if self.request.only in run.preset]
        return [(cell, run) for cell, run in work if self._trains and not run.file(cell.shuffle).exists()]

    def commands(self) -> list[str]:
        return list(commands(self._unfinished(), self.request))

    def forecast(self) -> str:
        if not self._trains:
            return f"{self.experiment.source} takes about a minute."
        unfinished = [run for _, run in self._unfinished()]
        possible = [run for run in unfinished if not self._missing(run)]
        runs = {run.folder: run for run in (*possible, *(run.pretraining for run in possible)) if run}
        lacking = f"; {len(unfinished) - len(possible)} lack their data" * (len(possible) < len(unfinished))
        to_do = f"{self.experiment.source}: {len(possible)} results to make{lacking}."
        if not runs:
            return to_do
        time = in_words(expected_seconds(runs.values(), self.request))
        return f"{to_do} Expect roughly {time} on this machine, besides preparing data. The same command resumes."

    def _train(self, run: Run, train: Callable[..., Path]) -> None:
        worker.apart(train, run.preset, workdir=run.folder, steps=run.steps, settings=run.changes, **self._where)

    def _is_on_this_data(self, run: Run, result: Result) -> bool:
        data = result["data"]
        size = data["row_shape"][0] if len(data["row_shape"]) == 3 and not data.get("backbone") else 0
        options: dict[str, Any] = run.settings.data_options | {
            "image_size": size,
            "ignores_lists": "class_split" not in data,
        }
        key = repr((run.settings.dataset, options))
        if key not in self._splits and not run.settings.source.is_generated:
            self._splits[key] = read_inputs(run.settings.dataset, self.request.data_dir, **options).files.provenance()[
                "splits"
            ]
        now = self._splits.get(key, data["splits"])
        return all(now.get(name, {}).get("fingerprint") == was["fingerprint"] for name, was in data["splits"].items())

    def _result(self, cell: Cell, run: Run) -> Result | str:
        """Or why there is none."""
        path, missing = run.file(cell.shuffle), self._missing(run)
        if path.exists() and (missing or self._is_on_this_data(run, read_result(path))):
            return read_result(path)
        if missing or self.request.only not in run.preset:
            return missing or "Left out by --only."
        target = OutputFile(path, "--workdir", json_with("per_task"))
        say(f"\n{cell.label}: {run.folder}")
        if run.pretraining and run.pretraining.steps_done < run.pretraining.steps:
            self._train(run.pretraining, api.pretrain)
        self._train(run, api.train)  # with no step left, it still checks the folder's settings and data
        result = worker.apart(api.evaluate, run.folder, tasks=run.tasks, shuffle=cell.shuffle, **self._where)
        target.write(result)
        return result

    def _analysis(self, run: Run) -> dict[str, Any] | None:
        if self.experiment.shows in ("accuracy", "curves"):
            return None
        path = run.file(self.experiment.shows)
        if self._trains and path.exists():
            return json.loads(path.read_bytes())

        from metashot.experiments.analyses import analyse

        analysis = analyse(self.experiment.shows, run, self.request)
        if self._trains:
            OutputFile(path, "--workdir", json_with()).write(analysis)
        return analysis

    def _finding(self, cell: Cell, runs: list[Run]) -> Finding:
        try:
            results = [self._result(cell, run) for run in runs] if self._trains else []
            if problem := next((result for result in results if isinstance(result, str)), None):
                return Finding(problem=problem)
            return Finding([result for result in results if not isinstance(result, str)], self._analysis(runs[0]))
        except MetashotError as error:
            say(f"Error: {error}")
            if isinstance(error, DataError) and not runs[0].pretraining:  # such as a failed download
                self._faulty_data[runs[0].settings.dataset] = str(error)
            self.failed = True
            return Finding(problem=str(error))

    def run(self) -> Outcome:
        return Outcome(self.experiment, {cell.key: self._finding(cell, runs) for cell, runs in self._plan})
