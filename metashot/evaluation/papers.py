"""The papers' tables and figures, and whether a result may be compared with one."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from metashot.data.caveats import Kind
from metashot.evaluation.result import Result
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS, role_of
from metashot.presets.settings import Settings
from metashot.utils.errors import UserError, did_you_mean

_UNFAIR = (Kind.LEAK, Kind.MAY_LEAK, Kind.CHOSEN_ON_SCORED, Kind.NOT_STANDARD, Kind.OTHER_DATA)
_LEAST_TASKS = 600


class PaperVerdict(StrEnum):
    REACHED = "reached"
    CLOSE = "close"  # lower than the published mean, but inside the paper's own interval
    NOT_REACHED = "not reached"


class Cell(NamedTuple):
    label: str  # of its row
    column: str
    preset: str | None  # None if the paper quotes it from other work
    shuffle: str | None
    paper: str | None  # as printed there; None for a row of ours
    keeps_backbone: bool = False

    @property
    def papers_value(self) -> float | None:
        return float(self.paper.split()[0]) if self.paper else None

    @property
    def papers_ci95(self) -> float | None:
        return float(self.paper.split()[-1]) if self.paper and "±" in self.paper else None

    @property
    def key(self) -> str:
        return "/".join(filter(None, (self.preset, self.shuffle)))


@dataclass(frozen=True)
class Experiment:
    """A table or a figure, as `papers.toml` has it."""

    name: str
    source: str
    title: str
    columns: list[str]
    rows: list[dict[str, Any]]
    protocol: dict[str, Any] = field(default_factory=dict)
    shows: str = "accuracy"

    def cells(self) -> Iterator[Cell]:
        """Yields the cells, column after column."""
        for index, column in enumerate(self.columns):
            for row in self.rows:
                preset = row["presets"][index] if "presets" in row else None
                paper = row["paper"][index] if "paper" in row else None
                yield Cell(row["label"], column, preset, row.get("shuffle"), paper, row.get("keeps_backbone", False))


@cache
def experiments() -> dict[str, Experiment]:
    stated = tomllib.loads((files(__package__) / "papers.toml").read_text("utf-8"))
    return {name: Experiment(name, **parts) for name, parts in stated.items()}


def experiment(name: str) -> Experiment:
    if name not in experiments():
        raise UserError(f"There is no table or figure {name!r}.{did_you_mean(name, experiments())} --list shows them.")
    return experiments()[name]


def paper_figures() -> dict[tuple[str | None, str | None], tuple[Experiment, Cell]]:
    """Finds, for each preset and shuffle, the first table that gives its accuracy."""
    tables = [table for table in reversed(experiments().values()) if table.shows == "accuracy"]
    cells = ((table, cell) for table in tables for cell in table.cells() if cell.preset and cell.paper)
    return {(cell.preset, cell.shuffle): (table, cell) for table, cell in cells}


def papers_backbone(preset: str) -> str | None:
    """Returns the pre-training preset under a preset's figure in its paper."""
    rows = (row for table in experiments().values() for row in table.rows if "backbone" in row)
    return next((row["backbone"] for row in rows if role_of(preset).full_budget in row["presets"]), None)


class Published(NamedTuple):
    """A preset's place in its paper."""

    table: Experiment
    cell: Cell
    settings: Settings  # with the paper's protocol


def published(preset: str, shuffle: str | None = None) -> Published | None:
    full = role_of(preset).full_budget
    found = paper_figures().get((full, shuffle))
    if found and PRESETS[preset].method == PRESETS[full].method:  # a user's method may only share its budget
        table, cell = found
        return Published(table, cell, replace(PRESETS[full], **table.protocol))
    return None


def trained_otherwise(
    preset: str, settings: Mapping[str, Any], data: Mapping[str, Any], steps: int, theirs: Settings
) -> list[str]:
    """Lists each way in which a run's training differs from its paper's, but for a smaller budget."""
    reasons = []
    ours = data.get("backbone")
    papers = papers_backbone(preset)
    if ours and papers:
        if ours["name"] != papers:
            reasons.append(f"the backbone is {ours['name']}, the paper's {papers}")
        # A setting of 0 stands for the backbone's own size.
        theirs = replace(theirs, image_size=PRETRAINING_PRESETS[papers].image_size)
        settings = {**settings, "image_size": ours["image_size"], "backbone": theirs.backbone}
    for name, value in asdict(theirs).items():
        if name not in (*theirs.bookkeeping, "seed", "split_seed", "steps") and settings[name] != value:
            reasons.append(f"trained with {name}={settings[name]}, the paper with {'none' if value == '' else value}")
    if steps > theirs.steps:
        reasons.append(f"trained for {steps:,} steps, the paper for {theirs.steps:,}")
    return reasons


def _tested_otherwise(result: Result, theirs: Settings) -> list[str]:
    protocol = {"split": "test", "way": theirs.way, "shot": theirs.shot, "query": theirs.query, "imbalance": None}
    protocol |= {"outliers": 0, "transductive": theirs.is_transductive}
    reasons = [
        f"tested with {name}={getattr(result, name)}, the paper with {value}"
        for name, value in protocol.items()
        if getattr(result, name) != value
    ]
    reasons += [
        f"tested with {name}={value}, the paper with {getattr(theirs, name)}"
        for name, value in result.test_settings.items()
        if value != getattr(theirs, name)
    ]
    if result.sampler or result.all_way:
        return [*reasons, f"tested on other tasks: {result.shape_in_words}"]
    return [*reasons, "tested on the tasks of a file"] if result.episodes else reasons


def fair_interval(result: Result) -> float:
    """Chooses the interval to judge by.

    Where a paper drew its test classes at random, and so cannot share ours, the interval allows for that draw.
    """
    over_classes = result.ci95_classes if result.settings["class_split"] == "random" else None
    return over_classes or result.ci95


def _worth_of_the_draw(result: Result) -> float:
    """Takes the tasks' part out of `fair_interval`. What is left does not grow as the tasks get fewer."""
    return math.sqrt(max(fair_interval(result) ** 2 - result.ci95**2, 0))


def _verdict(result: Result, cell: Cell, theirs: Settings) -> PaperVerdict | None:
    """Gives none where the test is not the paper's, or has too few tasks to tell."""
    if _tested_otherwise(result, theirs) or any(one.kind in _UNFAIR for one in result.caveats):
        return None
    if result.settings["class_split"] != theirs.class_split or not cell.papers_value or result.tasks < _LEAST_TASKS:
        return None
    if result.accuracy >= cell.papers_value - _worth_of_the_draw(result):
        return PaperVerdict.REACHED
    return (
        PaperVerdict.CLOSE
        if result.accuracy >= cell.papers_value - (cell.papers_ci95 or 0)
        else PaperVerdict.NOT_REACHED
    )


def compare_with_paper(result: Result) -> dict[str, Any] | None:
    found = published(result.preset, result.shuffle)
    if found is None:
        return None
    table, cell, theirs = found
    reasons = [caveat.text for caveat in result.caveats]
    reasons += trained_otherwise(result.preset, result.settings, result.data, result.steps_trained, theirs)
    reasons += _tested_otherwise(result, theirs)
    figure = {"source": table.source, "accuracy": cell.papers_value, "ci95": cell.papers_ci95}
    verdict = _verdict(result, cell, theirs)
    judged = {"verdict": verdict and verdict.value, "reached": verdict and verdict is PaperVerdict.REACHED}
    return {**figure, "comparable": not reasons, **judged, "reasons": reasons}
