"""A result, and its file. `docs/formats.md` describes the keys."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from metashot.data.caveats import Caveat, caveats_from_json, caveats_to_json
from metashot.data.labelled import Provenance
from metashot.runs import upgrade
from metashot.utils.contents import Contents, refuse_other_contents
from metashot.utils.errors import UserError

FORMAT_VERSION = 2


class _Checkpoint(TypedDict):
    selection: str


class _Environment(TypedDict):
    hardware: str


class _Training(TypedDict):
    environments: list[_Environment]
    validations: list[Any]


class _Parts(TypedDict):
    """What a result's dicts must have."""

    data: Provenance
    checkpoint: _Checkpoint
    training: _Training


@dataclass(frozen=True, kw_only=True)
class Result:
    """Accuracies are in percent."""

    preset: str  # or the head's name
    method: str
    caveats: list[Caveat]
    accuracy: float
    ci95: float  # over tasks
    ci95_classes: float | None = None  # also over the draw of the classes and their images
    auroc: float | None = None
    auroc_ci95: float | None = None
    per_task: list[float]
    per_class: dict[str, float] = field(default_factory=dict)
    # The tasks.
    tasks: int
    way: int
    shot: int
    query: int
    split: str
    seed: int
    imbalance: float | None = None
    outliers: int = 0
    episodes: str | None = None  # a digest of the file that listed them; way, shot and query are then the largest
    sampler: str | None = None  # likewise
    all_way: bool = False
    # What was scored.
    transductive: bool
    baseline: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any]
    test_settings: dict[str, Any] = field(default_factory=dict)  # those that were changed for this test
    class_texts: dict[str, str] | None = None  # what a text tower was given for each class
    data: dict[str, Any]
    steps_trained: int
    short_run: bool = False
    trained_on: list[str]
    checkpoint: dict[str, Any]
    training: dict[str, Any]
    backbone_training: dict[str, Any] | None = None  # of the run whose features a head took
    # Where and how.
    hardware: str = "unknown hardware"
    commit: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    device: dict[str, Any] = field(default_factory=dict)
    shuffle: str | None = None
    tuning: dict[str, Any] | None = None
    paper: dict[str, Any] | None = None
    key: str | None = None  # a digest of all that it depends on

    @property
    def shape_in_words(self) -> str:
        if self.sampler:
            return "by Meta-Dataset's sampler, with classes drawn uniformly"
        if self.all_way:
            return f"all-way ({self.way} classes) {self.shot}-shot, each on the whole {self.split} part"
        shape = f"{self.way}-way {self.shot}-shot, {self.query} queries a class"
        return f"from a file, at most {shape}" if self.episodes else shape

    @property
    def reasons(self) -> list[str]:
        """All that must be said of the figure; where the paper has one, each reason why the two differ."""
        return list(dict.fromkeys([*(one.text for one in self.caveats), *(self.paper or {}).get("reasons", ())]))

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"format_version": FORMAT_VERSION}
        for part in fields(self):
            if part.name == "caveats":
                record |= caveats_to_json(self.caveats)
            elif self.outliers or not part.name.startswith("auroc"):
                record[part.name] = getattr(self, part.name)
        return record

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Result":
        record = upgrade.result(dict(stored))
        msgspec.convert(record, _Parts)
        result = msgspec.convert(record | {"caveats": []}, cls)
        if len(result.per_task) < 2 or result.split not in result.data["splits"]:
            raise ValueError("it lacks its tasks' scores or their split")
        return replace(result, caveats=caveats_from_json(record))


def read_result(path: Path) -> Result:
    refuse_other_contents(path, "result file", Contents.RESULT)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer metashot. Upgrade metashot to open it.")
        return Result.from_json(stored)
    except (msgspec.ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is not a result file ({error}). Make one with `evaluate.py --json=FILE`.") from None
