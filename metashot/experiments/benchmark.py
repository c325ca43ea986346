"""Methods × backbones × data sets × shots × seeds, all on the same tasks."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from metashot.data.catalogue import SOURCES
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result
from metashot.experiments.entries import OF_THE_SPLIT, Entry, entries_of
from metashot.experiments.jobs import Job, Training, usual_tasks_of
from metashot.experiments.leaderboard import Leaderboard
from metashot.experiments.runner import Runner
from metashot.experiments.table_files import TableFiles
from metashot.inputs.resolving import located
from metashot.methods.catalogue import check_takes_any_way
from metashot.presets.catalogue import PRESETS
from metashot.presets.limits import check_range
from metashot.runs.opening import open_scored
from metashot.utils.console import say
from metashot.utils.errors import MetashotError, UserError, did_you_mean
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, PathLike, json_with
from metashot.utils.text import counted

FORMAT_VERSION = 2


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


def _on(row: str, backbone: str | None) -> str:
    return f"{row} on {backbone}" if backbone else row


def _as_path(data: Data) -> str:
    return f"{data.data_dir}/" if os.path.isdir(data.data_dir or "") else f"{data.data_dir}"


@dataclass
class Benchmark:
    methods: Sequence[Any] | Mapping[str, Any]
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
    reference: str | None = None  # the method whose score is subtracted from the others'
    episodes: PathLike | None = None
    sampler: str | None = None
    all_way: bool = False
    class_names: PathLike | None = None
    prompt: str | None = None

    def __post_init__(self) -> None:
        check_range(Flag("seeds"), self.seeds, 1, 100)
        if not (self.methods and self.datasets and self.shots):
            raise UserError(
                f"Give {Flag('methods')} and {Flag('datasets')}, as in {Flag('methods', 'centroid')},tim "
                f"{Flag('datasets', 'mini_features')}."
            )
        self.workdir = self.workdir.expanduser()
        self._entries = entries_of(self.methods)
        self._data = self._labelled_data()
        self._check_all_have_effect()
        if self.tasks is None and not self.episodes:
            self.tasks = usual_tasks_of(job for jobs in self._planned().values() for job in jobs)
        self._jobs = self._planned()
        self._references = self._reference_rows()
        self._tables = TableFiles(self.workdir / "benchmark", Flag("workdir"))
        self._summary = OutputFile(self.workdir / "benchmark.json", Flag("workdir"), json_with("cells"))

    @property
    def _shots(self) -> Sequence[int | None]:
        return [None] if self.sampler or self.episodes else self.shots

    def _shared_request(self) -> EvaluationRequest:
        """Says what all cells' tasks have in common. A protocol with sizes of its own refuses others than the usual."""
        has_own_sizes = self.sampler or self.episodes or self.all_way
        return EvaluationRequest(
            split=self.split,
            tasks=self.tasks,
            way=None if has_own_sizes and self.way == Benchmark.way else self.way,
            query=None if has_own_sizes and self.query == Benchmark.query else self.query,
            outliers=self.outliers,
            episodes=self.episodes,
            sampler=self.sampler,
            all_way=self.all_way,
        )

    def _labelled_data(self) -> list[Data]:
        """Labels the data sets. A user's own folder or file goes by its last name, unless another has that too."""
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
        known = {name for entry in self._entries for name in entry.settings}
        if unknown := [name for name in self.settings if name not in known]:
            suggestion = did_you_mean(unknown[0], known)
            raise UserError(f"{Flag('set')}: none of these methods has a setting {unknown[0]!r}.{suggestion}")
        has_heads = any(entry.head for entry in self._entries)
        has_presets = any(entry.preset for entry in self._entries)
        idle = None
        if self.backbones and not any(SOURCES[data.dataset].holds_images for data in self._data):
            idle = Flag("backbones"), "these data sets hold features"
        elif self.backbones and not (has_heads or has_presets):
            idle = Flag("backbones"), "a finished run keeps its own"
        elif (self.seeds > 1 or self.steps) and not has_presets:
            idle = Flag("steps") if self.steps else Flag("seeds"), "none of these methods is a preset to train"
        elif self.tune and not has_heads:
            idle = Flag("tune"), "none of these methods is a head"
        elif (self.class_names or self.prompt) and not any(entry.takes_names for entry in self._entries):
            idle = Flag("prompt" if self.prompt else "class_names"), "none of these methods takes the classes' names"
        elif (self.sampler or self.episodes) and list(self.shots) != [1, 5]:
            idle = Flag("shots"), "these tasks have shots of their own"
        if self.all_way and has_presets:
            raise UserError(f"{Flag('all_way')} has no classes to train a preset on. Give heads and finished runs.")
        for entry in self._entries if self.sampler else ():
            if not entry.head:
                settings = PRESETS[entry.preset] if entry.preset else open_scored(entry.ckpt).run.settings
                check_takes_any_way(settings, entry.name)
        if idle:
            raise UserError(f"{idle[0]} would have no effect: {idle[1]}. Leave it out.")

    def _jobs_of(
        self, entry: Entry, backbone: str | None, data: Data, tasks: EvaluationRequest, cell: Position
    ) -> Iterator[Job]:
        """Yields one for each seed."""
        own = {name: value for name, value in self.settings.items() if name in entry.settings}
        label = f"{cell.row}: {cell.column}"

        def file(seed: int) -> Path:
            name = hashlib.sha256(ascii((cell, seed, replace(tasks, data_dir=None))).encode()).hexdigest()[:10]
            return (self.workdir / "results" / f"{_slug(label)}-{name}.json").absolute()

        if entry.head:
            asked = replace(tasks, method=entry.head, backbone=backbone, tune=self.tune, settings=own)
            if entry.takes_names:
                asked = replace(asked, class_names=self.class_names, prompt=self.prompt)
            yield Job(label, asked, file(0))
        elif not entry.preset:
            yield Job(label, replace(tasks, ckpt=entry.ckpt, settings=own), file(0))
        else:
            shape = {"way": self.way, "shot": tasks.shot, "query": self.query} if tasks.shot else {}
            of_tasks = {"dataset": data.dataset, **shape}
            changes = {**entry.changes, **of_tasks, **own, **({"backbone": backbone} if backbone else {})}
            own_steps = changes.pop("steps", PRESETS[entry.preset].steps)
            steps = self.steps or int(float(str(own_steps)))
            of_split = {name: changes[name] for name in OF_THE_SPLIT if name in changes}
            for seed in range(self.seeds):
                folder = (
                    self.workdir
                    / "runs"
                    / _slug(f"{cell.row} {data.label} {f'{tasks.shot}shot' if shape else ''} seed{seed}")
                )
                seeded = changes | {"seed": seed}
                training = Training(entry.preset, seeded, steps, folder, data.data_dir, self.device, extends=False)
                yield Job(label, replace(tasks, settings=of_split), file(seed), training)

    def _rows(self, shot: int | None) -> dict[str, Entry]:
        """Names each method's row. Siblings go by the name that they share, unless that would be two rows'."""
        at_shot = (entry.at_shot(shot) for entry in self._entries)
        entries = list({(entry.name, entry.label): entry for entry in at_shot}.values())
        uses = Counter(entry.row for entry in entries)
        if twice := [entry.label for entry in entries if entry.label and uses[entry.row] > 1]:
            raise UserError(f"{Flag('methods')}: two rows are named {twice[0]}. Give each its own, as LABEL=METHOD.")
        return {entry.row if uses[entry.row] == 1 else entry.name: entry for entry in entries}

    def _reference_rows(self) -> dict[str, str]:
        """Finds for each row that of the reference: on the same backbone, where it takes one."""
        if not self.reference:
            return {}
        named = [entry for entry in self._entries if self.reference in (entry.row, entry.name)]
        if not named:
            rows = ", ".join(entry.row for entry in self._entries)
            raise UserError(f"{Flag('reference')}: {self.reference} is none of the methods. Give one of: {rows}.")
        rows_there = {cell.row for cell in self._jobs}
        references: dict[str, str] = {}
        for shot, backbone in product(self._shots, [None, *self.backbones]):
            at_shot = self._rows(shot)
            own = next(row for row, entry in at_shot.items() if entry == named[0].at_shot(shot))
            found = next((row for row in (_on(own, backbone), own) if row in rows_there), None)
            references |= {_on(row, backbone): found for row in at_shot if found}
        return references

    def _planned(self) -> dict[Position, list[Job]]:
        planned: dict[Position, list[Job]] = {}
        same = self._shared_request()
        for data, shot, imbalance in product(self._data, self._shots, self.imbalances):
            column = (
                data.label + (f", {shot}-shot" if shot else "") + (f", imbalance {imbalance:g}" if imbalance else "")
            )
            tasks = replace(same, dataset=data.dataset, data_dir=data.data_dir, device=self.device)
            tasks = replace(tasks, shot=shot, imbalance=imbalance)
            for row, entry in self._rows(shot).items():
                takes_backbone = SOURCES[data.dataset].holds_images and not entry.ckpt
                for backbone in self.backbones if takes_backbone and self.backbones else [None]:
                    cell = Position(_on(row, backbone), column)
                    planned[cell] = list(self._jobs_of(entry, backbone, data, tasks, cell))
        return planned

    def commands(self) -> list[str]:
        return Runner().commands(job for jobs in self._jobs.values() for job in jobs)

    def run(self) -> Leaderboard:
        """Makes the table.

        A combination that cannot work is left out, with a note in the table, and the others go on.
        """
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
                notes.append(
                    f"{row}: {counted(result.steps_trained, 'step')} of {result.settings['batch_size']} tasks."
                )
        if self.tune:
            notes.append("The heads' settings were chosen on the validation classes.")
        board = Leaderboard(results, notes, self._references)
        self._tables.write(board.laid_out(), board.cells(), board.as_png())
        cells = [
            {"row": row, "column": column, "results": [result.to_json() for result in seeds]}
            | board.difference(row, column)
            for (row, column), seeds in results.items()
        ]
        self._summary.write({"format_version": FORMAT_VERSION, "cells": cells, "notes": notes})
        return board
