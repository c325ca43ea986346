"""Methods × backbones × data sets × shots × seeds, all on the same tasks."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from metashot.data.catalogue import SOURCES
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result
from metashot.experiments.jobs import Job, Training, usual_tasks_of
from metashot.experiments.leaderboard import Leaderboard
from metashot.experiments.runner import Runner
from metashot.experiments.table_files import TableFiles
from metashot.heads.catalogue import HEADS
from metashot.inputs.resolving import located
from metashot.presets.catalogue import PRESETS, role_of, sibling
from metashot.presets.limits import check_range
from metashot.presets.settings import DATA_SETTINGS
from metashot.runs.folder import SHIPPED, open_trained
from metashot.utils.console import say
from metashot.utils.errors import MetashotError, UserError, did_you_mean
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, PathLike, json_with

FORMAT_VERSION = 2
_OF_THE_SPLIT = [name for name in DATA_SETTINGS if name != "image_size"]


class Data(NamedTuple):
    label: str
    dataset: str
    data_dir: str | None
    is_own: bool = False


class Position(NamedTuple):
    row: str
    column: str


def _slug(label: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", label)[:80]


def _as_path(data: Data) -> str:
    return f"{data.data_dir}/" if os.path.isdir(data.data_dir or "") else f"{data.data_dir}"


def _is_preset(method: str) -> bool:
    return method in PRESETS and method not in HEADS


def _settings_of(method: str) -> list[str]:
    if method in HEADS or method in PRESETS:
        return [*DATA_SETTINGS, *(setting.name for setting in fields(HEADS.get(method) or PRESETS[method]))]
    if not method.startswith(SHIPPED) and not Path(method).expanduser().exists():
        raise UserError(
            f"{Flag('methods')}: {method} is no head, preset or run.{did_you_mean(method, [*HEADS, *PRESETS])}"
        )
    open_trained(method, Flag("methods"), scored=True)
    return _OF_THE_SPLIT


@dataclass
class Benchmark:
    methods: Sequence[str]
    datasets: Sequence[str]
    backbones: Sequence[str]
    shots: Sequence[int]
    imbalances: Sequence[float | None]
    seeds: int
    workdir: Path
    data_dir: PathLike | None = None
    split: str = "test"
    tasks: int | None = None
    way: int = 5
    query: int = 15
    outliers: int = 0
    tune: bool = False
    steps: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # each for the methods that have it
    device: str = "auto"

    def __post_init__(self) -> None:
        check_range(Flag("seeds"), self.seeds, 1, 100)
        if not (self.methods and self.datasets and self.shots):
            raise UserError(
                f"Give {Flag('methods')} and {Flag('datasets')}, as in {Flag('methods', 'centroid')},tim "
                f"{Flag('datasets', 'mini_features')}."
            )
        self.workdir = self.workdir.expanduser()
        self._data = self._labelled_data()
        self._check_all_have_effect()
        if self.tasks is None:
            self.tasks = usual_tasks_of(job for jobs in self._planned().values() for job in jobs)
        self._jobs = self._planned()
        self._tables = TableFiles(self.workdir / "benchmark", Flag("workdir"))
        self._summary = OutputFile(self.workdir / "benchmark.json", Flag("workdir"), json_with("cells"))

    def _labelled_data(self) -> list[Data]:
        """A user's own folder or file goes by its last name, unless another has that too."""
        found: dict[str, Data] = {}
        for given in self.datasets:
            name, place = located(given, None)
            if place:
                found.setdefault(
                    os.path.realpath(place), Data(Path(place).resolve().name, name, os.fspath(place), True)
                )
            else:
                found.setdefault(name, Data(given, name, os.fspath(self.data_dir) if self.data_dir else None))
        uses = Counter(data.label for data in found.values())
        return [
            data._replace(label=_as_path(data)) if uses[data.label] > 1 and data.is_own else data
            for data in found.values()
        ]

    def _check_all_have_effect(self) -> None:
        known = {name for method in self.methods for name in _settings_of(method)}
        if unknown := [name for name in self.settings if name not in known]:
            suggestion = did_you_mean(unknown[0], known)
            raise UserError(f"{Flag('set')}: none of these methods has a setting {unknown[0]!r}.{suggestion}")
        has_heads = any(method in HEADS for method in self.methods)
        has_presets = any(map(_is_preset, self.methods))
        idle = None
        if self.backbones and not any(SOURCES[data.dataset].holds_images for data in self._data):
            idle = Flag("backbones"), "these data sets hold features"
        elif self.backbones and not (has_heads or has_presets):
            idle = Flag("backbones"), "a finished run keeps its own"
        elif (self.seeds > 1 or self.steps) and not has_presets:
            idle = Flag("steps") if self.steps else Flag("seeds"), "none of these methods is a preset to train"
        elif self.tune and not has_heads:
            idle = Flag("tune"), "none of these methods is a head"
        if idle:
            raise UserError(f"{idle[0]} would have no effect: {idle[1]}. Leave it out.")

    def _jobs_of(
        self, method: str, backbone: str | None, data: Data, tasks: EvaluationRequest, cell: Position
    ) -> Iterator[Job]:
        """One for each seed."""
        own = {name: value for name, value in self.settings.items() if name in _settings_of(method)}
        label = f"{cell.row}: {cell.column}"

        def file(seed: int) -> Path:
            name = hashlib.sha256(ascii((cell, seed, replace(tasks, data_dir=None))).encode()).hexdigest()[:10]
            return (self.workdir / "results" / f"{_slug(label)}-{name}.json").absolute()

        if method in HEADS:
            yield Job(label, replace(tasks, method=method, backbone=backbone, tune=self.tune, settings=own), file(0))
        elif not _is_preset(method):
            yield Job(label, replace(tasks, ckpt=method, settings=own), file(0))
        else:
            changes = {"dataset": data.dataset, "way": self.way, "shot": tasks.shot, "query": self.query, **own}
            changes |= {"backbone": backbone} if backbone else {}
            steps = self.steps or int(float(str(changes.pop("steps", PRESETS[method].steps))))
            evaluation = replace(tasks, settings={name: own[name] for name in _OF_THE_SPLIT if name in own})
            for seed in range(self.seeds):
                folder = self.workdir / "runs" / _slug(f"{cell.row} {data.label} {tasks.shot}shot seed{seed}")
                seeded = changes | {"seed": seed}
                training = Training(method, seeded, steps, folder, data.data_dir, self.device, extends=False)
                yield Job(label, evaluation, file(seed), training)

    def _rows(self, shot: int) -> dict[str, str]:
        """Each method's row. A preset stands for its sibling of that shot, and goes by the name that they share."""
        methods = dict.fromkeys(sibling(method, shot) if _is_preset(method) else method for method in self.methods)
        rows = {method: role_of(method).row if _is_preset(method) else method for method in methods}
        uses = Counter(rows.values())
        return {method: row if uses[row] == 1 else method for method, row in rows.items()}

    def _planned(self) -> dict[Position, list[Job]]:
        planned: dict[Position, list[Job]] = {}
        same = EvaluationRequest(
            split=self.split, tasks=self.tasks, way=self.way, query=self.query, outliers=self.outliers
        )
        for data, shot, imbalance in product(self._data, self.shots, self.imbalances):
            column = f"{data.label}, {shot}-shot" + (f", imbalance {imbalance:g}" if imbalance else "")
            tasks = replace(same, dataset=data.dataset, data_dir=data.data_dir, device=self.device)
            tasks = replace(tasks, shot=shot, imbalance=imbalance)
            for method, row in self._rows(shot).items():
                takes_backbone = SOURCES[data.dataset].holds_images and (method in HEADS or method in PRESETS)
                for backbone in self.backbones if takes_backbone and self.backbones else [None]:
                    cell = Position(f"{row} on {backbone}" if backbone else row, column)
                    planned[cell] = list(self._jobs_of(method, backbone, data, tasks, cell))
        return planned

    def commands(self) -> list[str]:
        return Runner().commands(job for jobs in self._jobs.values() for job in jobs)

    def run(self) -> Leaderboard:
        """A combination that cannot work is left out, with a note in the table, and the others go on."""
        runner, notes = Runner(), []
        results: dict[tuple[str, str], list[Result]] = {}
        for cell, jobs in self._jobs.items():
            try:
                results[cell] = [runner.result(job) for job in jobs]
            except MetashotError as error:
                say(f"Left out: {error}")
                notes.append(f"Left out, since it failed: {cell.row}, on {cell.column}.")
                last = error
        if not results:
            raise UserError(f"Nothing could be scored. {last}")
        trained = {row: seeds[0] for (row, _), seeds in results.items() if seeds[0].steps_trained}
        for row, result in trained.items():
            if not result.short_run:  # whose caveat gives its budget
                notes.append(f"{row}: {result.steps_trained:,} steps of {result.settings['batch_size']} tasks.")
        if self.tune:
            notes.append("The heads' settings were chosen on the validation classes.")
        board = Leaderboard(results, notes)
        self._tables.write(board.laid_out(), board.cells(), board.as_png())
        cells = [
            {"row": row, "column": column, "results": [result.to_json() for result in seeds]}
            for (row, column), seeds in results.items()
        ]
        self._summary.write({"format_version": FORMAT_VERSION, "cells": cells, "notes": notes})
        return board
