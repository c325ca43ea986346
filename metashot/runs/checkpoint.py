"""The checkpoint format: one .npz file of plain arrays, one of which is JSON that describes the run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metashot.data.labelled import PROVENANCE
from metashot.presets.catalogue import ALL_PRESETS, SETTINGS_CLASSES, role_of
from metashot.presets.settings import RunSettings
from metashot.runs import upgrade
from metashot.utils.errors import UserError, some_of
from metashot.utils.files import UNREADABLE_ARCHIVE, check_fields, is_keras_file, read_archive, restore, write_archive

FORMAT_VERSION = 2
PRETRAINING_OUTPUT = "head"  # the name of the dense layer that only pre-training uses
_MISREAD = (
    " If these are the same files: version 0.1 misread 12-bit and white-is-zero images, links back into the folder "
    "and labels in two spellings, so a run on those must be trained again."
)
_RECORD = {
    **{"preset": str, "data": PROVENANCE, "data_dir": str},
    "progress": {"step": int, "validations": [{"step": int, "accuracy": int | float}], "environments": [dict]},
}


@dataclass(frozen=True)
class Run:
    """What is trained, and on which data."""

    preset: str
    settings: RunSettings
    data: dict[str, Any]  # the data set's provenance
    data_dir: str

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "method": self.settings.method, **asdict(self)}

    @property
    def is_of_first_release(self) -> bool:
        """As far as it matters: to how its images are read."""
        return self.settings.source.can_be_divided and "class_split" not in self.data

    @property
    def ignored_lists(self) -> bool:
        """Whether it took class folders as they lay, whatever lists were beside them."""
        return self.is_of_first_release and not self.data["origin"].endswith("CSV lists")

    def classes(self, split: str) -> list[str] | None:
        """None if unknown."""
        return self.data["splits"].get(split, {}).get("class_names") or self.settings.source.standard_classes(split)

    def shortfall(self, steps: int, name: str = "short run") -> list[str]:
        """A caveat if `steps` of this run are less than its preset's full budget."""
        full = ALL_PRESETS.get(role_of(self.preset).full_budget, self.settings)
        size, unit = self.settings.batch_size, self.settings.unit
        caveat = (
            f"{name}: {steps:,} steps of {size} {unit}, where the full budget is {full.steps:,} of {full.batch_size}"
        )
        return [caveat] if steps * size < full.steps * full.batch_size else []

    def check_data(self, data: Mapping[str, Any], where: Path) -> None:
        def summary(provenance: Mapping[str, Any], split: str) -> str:
            if split not in provenance["splits"]:
                return "no classes"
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
                    "or train in another --workdir. To test it on other data, add --dataset."
                    + (_MISREAD if self.is_of_first_release else "")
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
    has_keras_names: bool = False  # see `upgrade.renamed`

    def save(self) -> None:
        record = {**self.run.to_json(), "progress": asdict(self.progress), "has_keras_names": self.has_keras_names}
        write_archive(self.path, record, self.arrays)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        if is_keras_file(path):
            raise UserError(
                f"{path} is a Keras model, and no checkpoint. Name its run folder; or, if it turns images into "
                "features, give it as the backbone."
            )
        try:
            record, arrays = read_archive(path)
            kind = SETTINGS_CLASSES.get(record["method"])
            if (
                record["format_version"] > FORMAT_VERSION
                or kind is None
                or not record["settings"].keys() <= kind.__dataclass_fields__.keys()
            ):
                raise UserError(
                    f"{path} was written by a newer metashot, or by a method of your own. "
                    "Upgrade metashot, or open it through that method's script."
                )
            check_fields(record, _RECORD)
            record = upgrade.checkpoint(record)
            run = Run(record["preset"], kind(**record["settings"]), record["data"], record["data_dir"])
            return cls(path, run, Progress(**record["progress"]), arrays, record["has_keras_names"])
        except UNREADABLE_ARCHIVE as error:
            raise UserError(
                f"{path} is damaged, or not a metashot checkpoint ({error}). Copy it again. If its run has another "
                "checkpoint, remove this one, and the other will be used."
            ) from None

    def arrays_for(self, group: str, variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The stored value of each of these variables."""
        stored = self.group(group)
        if self.has_keras_names:
            return upgrade.renamed(stored, variables)
        if unmatched := sorted(stored.keys() ^ variables.keys()):
            raise ValueError(f"only one of it and the model has the variables {some_of(unmatched, 3)}")
        return stored

    def restore(self, group: str, variables: Mapping[str, Any]) -> None:
        try:
            restore(variables, self.arrays_for(group, variables))
        except ValueError as error:
            raise UserError(
                f"{self.path} is damaged, or its method has changed: {error}. Copy it again, or train anew."
            ) from None

    def group(self, name: str) -> dict[str, np.ndarray]:
        return {key.partition("/")[2]: array for key, array in self.arrays.items() if key.startswith(f"{name}/")}
