"""The checkpoint format: one .npz file of plain arrays, one of which is JSON that describes the run."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from metashot.data.caveats import Caveat, Kind
from metashot.data.labelled import SPLITS, Provenance
from metashot.data.leaks import Seen, together
from metashot.presets.catalogue import SETTINGS_CLASSES, Budget
from metashot.presets.method_settings import PretrainSettings
from metashot.presets.settings import RunSettings
from metashot.runs import upgrade
from metashot.utils.contents import Contents, refuse_other_contents
from metashot.utils.errors import UserError, some_of
from metashot.utils.files import UNREADABLE_ARCHIVE, read_archive, restore, write_archive
from metashot.utils.flags import Flag
from metashot.utils.text import counted

FORMAT_VERSION = 2
PRETRAINING_OUTPUT = "head"  # the name of the layer that only pre-training uses


class _Validation(TypedDict):
    step: int
    accuracy: float


class _StoredProgress(TypedDict):
    step: int
    validations: list[_Validation]
    environments: list[dict[str, Any]]


class _Record(TypedDict):
    """What a checkpoint's record must have."""

    preset: str
    data: Provenance
    data_dir: str
    progress: _StoredProgress
    full_budget: NotRequired[Budget | None]


def _summary(provenance: Mapping[str, Any], split: str) -> str:
    if split not in provenance["splits"]:
        return "no classes"
    return "{classes} classes, {rows} rows, fingerprint {fingerprint}".format(**provenance["splits"][split])


@dataclass(frozen=True)
class Run:
    """What is trained, and on which data."""

    preset: str
    settings: RunSettings
    data: dict[str, Any]  # the data set's provenance
    data_dir: str
    seen_images: str | None = None  # a sample of the digests of its training rows
    validation_images: str | None = None  # the same, of the rows that it validates on
    users_code: list[str] = field(default_factory=list)  # digests of the plug-ins that it began with
    full_budget: Budget | None = None  # None: that of its own settings
    earlier_reading: upgrade.EarlierReading = field(default_factory=upgrade.EarlierReading)

    def to_json(self) -> dict[str, Any]:
        stated = asdict(self)
        of_earlier_reading = stated.pop("earlier_reading")
        return {"format_version": FORMAT_VERSION, "method": self.settings.method, **stated, **of_earlier_reading}

    @property
    def trained_on(self) -> list[str]:
        return getattr(self.settings, "trained_on", ["train"])

    def classes(self, split: str) -> list[str] | None:
        """Lists a split's classes, or gives None if they are unknown."""
        return self.data["splits"].get(split, {}).get("class_names") or self.settings.source.standard_classes(split)

    @property
    def seen(self) -> Seen:
        readings = [self, *(replace(self, data=data) for data in self.earlier_reading.trained_on)]
        return together([Seen(run.classes(split), self.seen_images) for run in readings for split in self.trained_on])

    def shortfall(self, steps: int) -> list[Caveat]:
        """Gives a caveat if `steps` of this run are fewer than its full budget has, or see less data."""
        full = self.full_budget or Budget(steps=self.settings.steps, batch_size=self.settings.batch_size)
        size, unit = self.settings.batch_size, self.settings.unit
        if steps >= full["steps"] and steps * size >= full["steps"] * full["batch_size"]:
            return []
        own = f"{counted(steps, 'step')} of {size} {unit}" + (
            " after an earlier run's" if self.settings.start_from else ""
        )
        budget = f"{own}, where the full budget is {full['steps']:,} of {full['batch_size']}"
        if isinstance(self.settings, PretrainSettings):
            return [Caveat(Kind.SHORT_PRETRAINING, f"short pre-training: {budget}")]
        return [Caveat(Kind.SHORT_RUN, f"short run: {budget}")]

    def change_in(self, data: Mapping[str, Any], splits: Iterable[str]) -> str | None:
        """Says in words how `data` differs from the run's in its backbone or in any of these splits."""
        own, other = (one.get("backbone") or {"name": "none"} for one in (self.data, data))
        if own.get("digest") != other.get("digest"):
            old, new = (f"{one['name']} ({one.get('digest')})" for one in (own, other))
            return f"was trained on another backbone: {old}, not {new}"
        if "backbone" not in data and list(data["row_shape"]) != self.data["row_shape"]:
            return (
                f"was trained on other data: its rows had the shape {self.data['row_shape']}, not {data['row_shape']}"
            )
        for split in splits:
            old, new = _summary(self.data, split), _summary(data, split)
            if split in self.data["splits"] and old != new:
                return f"was trained on other data: its {split} split had {old}, and this one has {new}"
        return None

    def check_data(
        self, data: Mapping[str, Any], root: Path, where: Path, splits: Iterable[str] = SPLITS
    ) -> list[Caveat]:
        """Refuses other data than the run's own. Returns a caveat if it is its own, and yet has changed."""
        change = self.change_in(data, splits)
        if not change:
            return []
        if caveats := self.earlier_reading.excuse(self.data, data, is_same_folder=str(root) == self.data_dir):
            return caveats
        raise UserError(
            f"{where} {change}. Point {Flag('data_dir')} at the run's data (then in {self.data_dir}), or train in "
            f"another {Flag('workdir')}. To test it on other data, add {Flag('dataset')}."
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
    comparable_from: int = 0  # the validations before this one were on other tasks, or their weights are gone

    @property
    def best(self) -> dict[str, float] | None:
        return max(
            self.validations[self.comparable_from :], key=lambda validation: validation["accuracy"], default=None
        )

    @property
    def is_validated(self) -> bool:
        return bool(self.validations[self.comparable_from :]) and self.validations[-1]["step"] == self.step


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
        refuse_other_contents(path, "checkpoint", Contents.CHECKPOINT)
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
            msgspec.convert(record, _Record)
            record = upgrade.checkpoint(record)
            stated = {part.name: record[part.name] for part in fields(Run) if part.name in record}
            stated["settings"] = kind(**record["settings"])
            run = Run(**stated)
            return cls(path, run, Progress(**record["progress"]), arrays, record["has_keras_names"])
        except UNREADABLE_ARCHIVE as error:
            if path.suffix.lower() != ".npz":
                raise UserError(f"{path} is no checkpoint. Name a run folder, or an .npz file in one.") from None
            raise UserError(
                f"{path} is damaged, or not a metashot checkpoint ({error}). Copy it again. If its run has another "
                "checkpoint, remove this one, and the other will be used."
            ) from None

    def arrays_for(self, group: str, variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Returns the stored value of each of these variables."""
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
