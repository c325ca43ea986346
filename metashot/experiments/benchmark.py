"""Methods × backbones × data sets × shots × seeds, all on the same tasks."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from metashot import api
from metashot.data.catalogue import SOURCES, dataset_name
from metashot.data.labelled import ALL
from metashot.evaluation.results import Result, read_result
from metashot.experiments.leaderboard import Leaderboard, TableFiles
from metashot.heads.catalogue import HEADS
from metashot.presets.catalogue import PRESETS, role_of, sibling
from metashot.presets.limits import MAX_TASKS, check_range
from metashot.presets.settings import DATA_SETTINGS
from metashot.runs.folder import SHIPPED, open_trained
from metashot.runs.inputs import read_inputs
from metashot.utils.console import say
from metashot.utils.errors import MetashotError, UserError, did_you_mean
from metashot.utils.outputs import OutputFile, PathLike, json_with

FORMAT_VERSION = 1


class Entry(NamedTuple):
    """One result to make."""

    row: str
    column: str
    training: dict[str, Any]  # the arguments of `train`, if it needs a run
    scoring: dict[str, Any]  # and of `evaluate`
    file: Path


def _state(name: object) -> list[tuple[int, int]]:
    """Of a run or a backbone on disk, so that a result is not taken for that of its later checkpoint."""
    path = Path(str(name)).expanduser()
    files = [path, path / "backbone.npz", *sorted(path.glob("checkpoints/*.npz"))]
    return [(file.stat().st_size, int(file.stat().st_mtime)) for file in files if file.is_file()]


def _slug(label: str, identity: object) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", label)[:80] + "-" + hashlib.sha256(ascii(identity).encode()).hexdigest()[:10]


def _line(command: str, arguments: Mapping[str, Any]) -> str:
    flags = [f"--{name}={value}" for name, value in arguments.items() if name != "settings" and value is not None]
    return shlex.join(
        ["metashot", command, *flags, *(f"--set={k}={v}" for k, v in arguments.get("settings", {}).items())]
    )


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
    tasks: int = 600
    way: int = 5
    query: int = 15
    outliers: int = 0
    tune: bool = False
    steps: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # each for the methods that have it
    device: str = "auto"

    def __post_init__(self) -> None:
        check_range("--seeds", self.seeds, 1, 100)
        check_range("--tasks", self.tasks, 2, MAX_TASKS)
        if not (self.methods and self.datasets and self.shots):
            raise UserError("Give --methods and --datasets, as in --methods=centroid,tim --datasets=mini_features.")
        self.workdir, self._fingerprint = self.workdir.expanduser(), cache(self._read_fingerprint)
        known = {name for method in self.methods for name in self._settings_of(method)}
        if unknown := [name for name in self.settings if name not in known]:
            raise UserError(
                f"--set: none of these methods has a setting {unknown[0]!r}.{did_you_mean(unknown[0], known)}"
            )
        self._entries = list(self._planned())
        self._tables = TableFiles(self.workdir / "benchmark", "--workdir")
        self._summary = OutputFile(self.workdir / "benchmark.json", "--workdir", json_with("cells"))

    def _settings_of(self, method: str) -> list[str]:
        if method in HEADS or method in PRESETS:
            return [*DATA_SETTINGS, *(setting.name for setting in fields(HEADS.get(method) or PRESETS[method]))]
        if not method.startswith(SHIPPED) and not Path(method).expanduser().exists():
            raise UserError(f"--methods: {method} is no head, preset or run.{did_you_mean(method, [*HEADS, *PRESETS])}")
        open_trained(method, "--methods", scored=True)
        return ["class_split", "split_seed"]

    def _data(self, dataset: str) -> tuple[str, dict[str, Any]]:
        """A folder stands for the user's own classes."""
        folder = Path(dataset).expanduser()
        if dataset not in SOURCES and folder.is_dir() and ("/" in dataset or dataset.replace("-", "_") not in SOURCES):
            return folder.absolute().name, {"dataset": "folder", "data_dir": str(folder)}
        return dataset, {"dataset": dataset_name(dataset), "data_dir": self.data_dir and str(self.data_dir)}

    def _planned(self) -> Iterator[Entry]:
        for dataset, shot, imbalance, method in product(self.datasets, self.shots, self.imbalances, self.methods):
            name, data = self._data(dataset)
            column = f"{name}, {shot}-shot" + (f", imbalance {imbalance:g}" if imbalance else "")
            shape = {"way": self.way, "shot": shot, "query": self.query}
            tasks = {
                "split": self.split,
                "tasks": self.tasks,
                "imbalance": imbalance,
                "outliers": self.outliers,
                **shape,
            }
            own = {name: value for name, value in self.settings.items() if name in self._settings_of(method)}
            takes_backbone = SOURCES[data["dataset"]].holds_images and (method in HEADS or method in PRESETS)
            for backbone in self.backbones if takes_backbone and self.backbones else [None]:
                row = role_of(method).row if method in PRESETS else method
                row += f" on {backbone}" if backbone else ""
                for seed in range(self.seeds if method in PRESETS and method not in HEADS else 1):
                    training: dict[str, Any] = {}
                    if method in HEADS:
                        scoring = {"method": method, "backbone": backbone, "tune": self.tune, "settings": own, **data}
                    elif method in PRESETS:
                        settings = {
                            "dataset": data["dataset"],
                            **shape,
                            **own,
                            **({"backbone": backbone} if backbone else {}),
                        }
                        training |= {
                            "config": sibling(method, shot),
                            "seed": seed,
                            "settings": settings,
                        }
                        training |= {"data_dir": data["data_dir"], "steps": self.steps}
                        training["workdir"] = (
                            self.workdir
                            / "runs"
                            / _slug(f"{row} {name} {shot}shot seed{seed}", (training, _state(backbone)))
                        )
                        scoring = {"ckpt": training["workdir"], "data_dir": data["data_dir"]}
                    else:
                        scoring = {"ckpt": method, "settings": own, **data}
                    identity = (
                        scoring | tasks | {"ckpt": training["workdir"].name if training else method},
                        _state(backbone),
                        _state(method),
                    )
                    file = self.workdir / "results" / f"{_slug(f'{row} {column}', identity)}.json"
                    yield Entry(row, column, training, scoring | tasks, file)

    def commands(self) -> list[str]:
        """One shell line for each job that is left. Results that wait for the same training share a line."""
        jobs: dict[Path, list[str]] = {}
        device = {} if self.device == "auto" else {"device": self.device}
        for entry in self._entries:
            if not entry.file.exists():
                first = [_line("train", entry.training | device)] if entry.training else []
                job = jobs.setdefault(entry.training["workdir"] if entry.training else entry.file, first)
                job.append(_line("evaluate", entry.scoring | device | {"json": entry.file}))
        return [" && ".join(job) for job in jobs.values()]

    def _read_fingerprint(self, name: str, data_dir: str | None, **options: Any) -> str | None:
        return (
            read_inputs(name, data_dir, **options).files.provenance()["splits"].get(self.split, {}).get("fingerprint")
        )

    def _is_on_this_data(self, entry: Entry, result: Result) -> bool:
        data, settings = result["data"], result["settings"]
        if SOURCES[data["name"]].is_generated:
            return True
        size = data["row_shape"][0] if len(data["row_shape"]) == 3 and not data.get("backbone") else 0
        stated = {**(settings if settings.get("dataset") == data["name"] else {}), **entry.scoring.get("settings", {})}
        options = {"class_split": ALL if self.split == ALL else stated.get("class_split", "standard")}
        options |= {"image_size": size, "split_seed": int(stated.get("split_seed", 0))}
        return (
            self._fingerprint(data["name"], entry.scoring["data_dir"], **options)
            == data["splits"][self.split]["fingerprint"]
        )

    def _result(self, entry: Entry) -> Result:
        if entry.file.exists() and self._is_on_this_data(entry, stored := read_result(entry.file)):
            return stored
        say(f"{entry.row}: {entry.column}")
        target = OutputFile(entry.file, "--workdir", json_with("per_task"))
        if entry.training:
            api.train(**entry.training, device=self.device)
        target.write(result := api.evaluate(**entry.scoring, device=self.device))
        return result

    def run(self) -> Leaderboard:
        """A combination that cannot work is left out, and the others go on."""
        results: dict[tuple[str, str], list[Result]] = {}
        for entry in self._entries:
            try:
                result = self._result(entry)
            except MetashotError as error:
                say(f"Left out: {error}")
                last = error
            else:
                results.setdefault((entry.row, entry.column), []).append(result)
        if not results:
            raise UserError(f"Nothing could be scored. {last}")
        trained = {row: seeds[0] for (row, _), seeds in results.items() if seeds[0]["steps_trained"]}
        notes = [
            f"{row}: {one['steps_trained']:,} steps of {one['settings']['batch_size']} tasks."
            for row, one in trained.items()
        ]
        board = Leaderboard(results, notes + ["The heads' settings were chosen on the validation classes."] * self.tune)
        self._tables.write(board)
        kept = [{"row": row, "column": column, "results": seeds} for (row, column), seeds in results.items()]
        self._summary.write({"format_version": FORMAT_VERSION, "cells": kept, "notes": board.notes})
        return board
