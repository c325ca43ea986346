"""The checkpoint format: one .npz file of plain arrays, one of which is JSON that describes the run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metashot.configs.presets import settings_class
from metashot.configs.settings import RunSettings
from metashot.errors import UserError
from metashot.files import UNREADABLE_ARCHIVE, read_archive, write_archive

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    """What is trained, and on which data."""

    preset: str
    settings: RunSettings
    data: dict[str, Any]  # the data set's provenance
    data_dir: str

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "method": self.settings.method, **asdict(self)}

    def shortfall(self, steps: int, full: RunSettings, name: str = "short run") -> list[str]:
        """A caveat if `steps` of this run are less than the budget of `full`."""
        size, unit = self.settings.batch_size, self.settings.unit
        caveat = (
            f"{name}: {steps:,} steps of {size} {unit}, where the full budget is {full.steps:,} of {full.batch_size}"
        )
        return [caveat] if steps * size < full.steps * full.batch_size else []

    def check_data(self, data: Mapping[str, Any], where: Path) -> None:
        def summary(provenance: Mapping[str, Any], split: str) -> str:
            shape = "x".join(map(str, provenance["row_shape"]))
            template = "{classes} classes, {rows} rows of {shape}, fingerprint {fingerprint}"
            return template.format(shape=shape, **provenance["splits"][split])

        if data.get("backbone") != self.data.get("backbone"):
            raise UserError(
                f"{where} was trained on another backbone: {self.data.get('backbone')}, not {data.get('backbone')}. "
                "Put its own backbone.npz back in the run folder."
            )
        for split in self.data["splits"]:
            if summary(self.data, split) != summary(data, split):
                raise UserError(
                    f"{where} was trained on other data: its {split} split had {summary(self.data, split)}, and this "
                    f"one has {summary(data, split)}. Point --data_dir at the run's data (then in {self.data_dir}), "
                    "or train in another --workdir."
                )


@dataclass
class Progress:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    core_hours: float = 0.0  # processor time, which other work on the same cores does not add to
    validations: list[dict[str, float]] = field(default_factory=list)  # step, accuracy, ci95, …
    environments: list[dict[str, Any]] = field(default_factory=list)  # each machine and commit that trained it
    started_from: list[dict[str, Any]] = field(default_factory=list)  # the runs behind its first weights, oldest first

    @property
    def best(self) -> dict[str, float] | None:
        return max(self.validations, key=lambda validation: validation["accuracy"], default=None)

    @property
    def is_validated(self) -> bool:
        return bool(self.validations) and self.validations[-1]["step"] == self.step


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: Run
    progress: Progress
    arrays: dict[str, np.ndarray]

    def save(self) -> None:
        write_archive(self.path, {**self.run.to_json(), "progress": asdict(self.progress)}, self.arrays)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            record, arrays = read_archive(path)
            kind = settings_class(record.get("method"))
            if (
                record["format_version"] > FORMAT_VERSION
                or kind is None
                or not record["settings"].keys() <= kind.__dataclass_fields__.keys()
            ):
                raise UserError(
                    f"{path} was written by a newer metashot, or by a method of your own. "
                    "Upgrade metashot, or open it through that method's script."
                )
            run = Run(record["preset"], kind(**record["settings"]), record["data"], record["data_dir"])
            return cls(path, run, Progress(**record["progress"]), arrays)
        except UNREADABLE_ARCHIVE as error:
            raise UserError(
                f"{path} is damaged, or not a metashot checkpoint ({error}). Copy it again. If its run has another "
                "checkpoint, remove this one, and the other will be used."
            ) from None

    def restore(self, group: str, variables: Mapping[str, Any]) -> None:
        for name, variable in variables.items():
            stored = self.arrays.get(f"{group}/{name}")
            if stored is None or stored.shape != tuple(variable.shape):
                raise UserError(f"{self.path} is damaged: {name} is missing or has another shape. Copy it again.")
            variable.assign(stored)
