"""Tries a grid of settings, chooses on the validation classes, and tests only the winner."""

import hashlib
import json
import math
import os
import shutil
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from metashot.evaluation.caveats import as_notes, caveat_texts, marks, with_marks
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result
from metashot.evaluation.seeds import per_task
from metashot.evaluation.subjects import OF_THE_TASKS
from metashot.experiments.formats import Bold, Grid, Layout
from metashot.experiments.jobs import Job, Training, usual_tasks_of
from metashot.experiments.runner import Runner
from metashot.heads.catalogue import head_named
from metashot.inputs.loading import load_inputs
from metashot.inputs.resolving import with_dataset_located
from metashot.presets.catalogue import PRESETS, preset
from metashot.presets.limits import check_range
from metashot.presets.overrides import check_all_have_effect, override
from metashot.presets.settings import RunSettings, Settings
from metashot.presets.settings_file import read_config
from metashot.runs.restoring import code_behind
from metashot.training.event_files import PREFIX, write_settings
from metashot.utils.console import say
from metashot.utils.errors import Diverged, UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, PathLike, json_with
from metashot.utils.reuse import reuse_key
from metashot.utils.statistics import mean_and_ci95

FORMAT_VERSION = 1
_MOST_TRIALS = 10_000
_CHANGE_THE_TASKS = {"dataset", *OF_THE_TASKS} - {"image_size"}
Trial = dict[str, Any]  # the values of the swept settings


def _in_words(trial: Trial) -> str:
    return ", ".join(f"{name}={value}" for name, value in trial.items())


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:10]


@dataclass
class Sweep:
    """Of a preset's settings, or of a head's. `grid` has each setting's values, of which there may be only one."""

    grid: Mapping[str, Sequence[object]]
    workdir: Path
    config: PathLike | None = None
    method: str | None = None
    data_dir: PathLike | None = None
    seeds: int = 1
    steps: int | None = None
    tasks: int | None = None
    device: str = "auto"
    _fixed: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        check_range(Flag("seeds"), self.seeds, 1, 100)
        if bool(self.config) == bool(self.method):
            raise UserError("Give --config to sweep a preset's settings, or else --method to sweep a head's.")
        if self.method and (self.seeds > 1 or self.steps):
            raise UserError("--seeds and --steps would have no effect: a head is not trained. Leave them out.")
        given = read_config(self.config) if self.config else None
        self._preset = given.preset if given else ""
        self._swept = {name: values for name, values in self.grid.items() if len(values) > 1}
        stated = (given.changes if given else {}) | {name: values[0] for name, values in self.grid.items()}
        fixed = {name: value for name, value in stated.items() if name not in self._swept}
        self._fixed, self.data_dir = with_dataset_located(fixed, self.data_dir)
        self._check_grid()
        combinations = product(*self._swept.values())
        trials = [self._typed(dict(zip(self._swept, values, strict=True))) for values in combinations]
        self.trials = list({_digest(trial): trial for trial in trials}.values())
        self.workdir = self.workdir.expanduser()
        if self.tasks is None:
            self.tasks = usual_tasks_of(self._jobs(trial, "val")[0] for trial in self.trials)
        self._summary = OutputFile(self.workdir / "sweep.json", Flag("workdir"), json_with("trials"))

    def _check_grid(self) -> None:
        if not self._swept:
            raise UserError("There is nothing to sweep. Give a setting several values, as in --set=dropout=0,0.1,0.3.")
        check_range("the number of trials", math.prod(map(len, self._swept.values())), 2, _MOST_TRIALS)
        if incomparable := sorted(self._swept.keys() & _CHANGE_THE_TASKS):
            raise UserError(
                f"{incomparable[0]} changes the validation tasks, so its trials could not be compared. "
                "Give it one value; `metashot benchmark` makes a table over data sets and shots."
            )
        if "seed" in self._swept or "seed" in self._fixed:
            raise UserError("Choosing a seed would choose luck. Leave it out; --seeds averages over several.")
        if self.steps and "steps" in self._swept:
            raise UserError("Give --steps or --set=steps, not both.")
        if self.method and "dataset" not in self._fixed:
            raise UserError("A head has no data of its own. Add --set=dataset=NAME.")

    def _settings(self, trial: Trial) -> Settings:
        budget = {"steps": self.steps} if self.steps else {}
        return override(preset(self._preset, PRESETS), self._fixed | trial | budget)

    def _typed(self, trial: Trial) -> Trial:
        """Converts a trial's values, and refuses a wrong one before any trial has begun."""
        changes = self._fixed | trial
        if self.method:
            of_data = {name: changes.pop(name) for name in ("dataset", *OF_THE_TASKS) if name in changes}
            backbone = changes.pop("backbone", None)
            known = vars(override(RunSettings(), of_data)) | vars(override(head_named(self.method)(), changes))
            return {name: backbone if name == "backbone" else known[name] for name in trial}
        settings = self._settings(trial)
        check_all_have_effect(settings, trial)
        if settings.train_on_val:
            raise UserError(
                "A sweep chooses on the val classes, so it cannot train on them. Add --set=train_on_val=false."
            )
        return {name: getattr(settings, name) for name in trial}

    def _jobs(self, trial: Trial, split: str) -> list[Job]:
        """Lists a trial's job for each seed."""
        changes, data_dir = self._fixed | trial, os.fspath(self.data_dir) if self.data_dir else None
        asked = EvaluationRequest(split=split, tasks=self.tasks, data_dir=data_dir, device=self.device)
        name, label = _digest([self._preset, self.method, changes]), f"{_in_words(trial)}, on {split}"

        def file(seed: int) -> Path:
            return (self.workdir / "results" / f"{name}-seed{seed}-{split}.json").absolute()

        if self.method:
            where = {"dataset": changes.pop("dataset"), "backbone": changes.pop("backbone", None)}
            return [Job(label, replace(asked, method=self.method, settings=changes, **where), file(0))]
        steps = self._settings(trial).steps
        changes.pop("steps", None)
        jobs = []
        for seed in range(self.seeds):
            folder = self.workdir / "runs" / f"{name}-seed{seed}"
            training = Training(self._preset, changes | {"seed": seed}, steps, folder, data_dir)
            jobs.append(Job(label, asked, file(seed), replace(training, device=self.device, extends=False)))
        return jobs

    def commands(self) -> list[str]:
        """Returns the trials that are left. Which one to test is known only after them."""
        return Runner().commands(job for trial in self.trials for job in self._jobs(trial, "val"))

    def _validated(self, runner: Runner, job: Job) -> Result:
        """Scores a trial, and remembers a training that has diverged, since it would diverge again."""
        if not job.training:
            return runner.result(job)
        settings = job.training.settings
        inputs = load_inputs(settings, job.training.data)
        key = reuse_key(
            settings=vars(settings),
            data=inputs.described().provenance(),
            users_code=code_behind(settings, inputs.backbone),
        )
        mark = job.file.with_name(f"diverged-{key}.txt")
        if mark.exists():
            raise Diverged(mark.read_text("utf-8"))
        try:
            return runner.result(job)
        except Diverged as error:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.write_text(str(error), "utf-8")
            raise

    def _record(self, runner: Runner, trial: Trial) -> dict[str, Any]:
        jobs = self._jobs(trial, "val")
        try:
            results = [self._validated(runner, job) for job in jobs]
        except Diverged as error:
            say(f"{_in_words(trial)} diverged, and the others go on: {error}")
            outcome: dict[str, Any] = {"validation": None, "diverged": str(error)}
        else:
            accuracy, ci95 = mean_and_ci95(per_task(results))
            validation = {"accuracy": accuracy, "ci95": ci95, "seeds": [result.accuracy for result in results]}
            outcome = {"validation": validation, "marks": marks(results), "caveats": caveat_texts(results)}
        runs = [str(runner.placed(job).evaluation.ckpt) for job in jobs if job.training]
        record = {"settings": trial, "runs": runs, **outcome}
        self._log(record)
        return record

    def _log(self, record: Mapping[str, Any]) -> None:
        """Writes a trial's row of TensorBoard's HParams page."""
        validation = record["validation"]
        row = (
            record["settings"]
            | {"diverged": not validation}
            | ({"runs": " ".join(record["runs"])} if record["runs"] else {})
        )
        scalars = {"accuracy/validation": validation["accuracy"]} if validation else {}
        write_settings(self.workdir / "hparams" / _digest(record), _in_words(record["settings"]), row, scalars=scalars)

    def _drop_other_rows(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Removes the rows that an earlier sweep in this folder wrote. Its runs and results stay."""
        current = set(map(_digest, records))
        for folder in (self.workdir / "hparams").glob("[0-9a-f]" * 10):
            if folder.name not in current and all(file.name.startswith(PREFIX) for file in folder.iterdir()):
                shutil.rmtree(folder)

    def run(self) -> dict[str, Any]:
        """Returns what it writes to `sweep.json`."""
        runner = Runner()
        trials = [self._record(runner, trial) for trial in self.trials]
        self._drop_other_rows(trials)
        finished = [trial for trial in trials if trial["validation"]]
        if not finished:
            raise UserError("Every trial diverged. Try lower rates.")
        best = max(finished, key=lambda trial: trial["validation"]["accuracy"])
        tests = [runner.result(job).to_json() for job in self._jobs(best["settings"], "test")]
        record = {"format_version": FORMAT_VERSION, "trials": trials, "best": best, "test": tests[0]}
        record["test_of_seeds"] = [test["accuracy"] for test in tests]
        self._summary.write(record)
        return record


def laid_out(record: Mapping[str, Any]) -> Layout:
    rows = []
    for trial in record["trials"]:
        figure = "{accuracy:.2f} ± {ci95:.2f}".format(**trial["validation"]) if trial["validation"] else "diverged"
        figure = with_marks(figure, trial.get("marks", ()))
        rows.append([*map(str, trial["settings"].values()), Bold(figure) if trial == record["best"] else figure])
    notes = [f"The best is {_in_words(record['best']['settings'])}. Only it was tested."]
    finished = (trial for trial in record["trials"] if trial["validation"])
    notes += as_notes(((_in_words(trial["settings"]), trial.get("caveats", ())) for trial in finished), "All trials")
    if len(seeds := record["test_of_seeds"]) > 1:
        mean, deviation = statistics.mean(seeds), statistics.stdev(seeds)
        notes.append(f"Its {len(seeds)} seeds test at {mean:.2f}, with a deviation of {deviation:.2f}. Seed 0 follows.")
    return "Accuracy on the val classes, in percent", [Grid("", [*record["best"]["settings"], "accuracy"], rows)], notes
