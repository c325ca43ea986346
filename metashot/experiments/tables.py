"""An outcome beside its paper's figures."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from metashot.evaluation.caveats import as_notes, caveat_texts, marks
from metashot.evaluation.papers import Cell
from metashot.evaluation.result import Result
from metashot.evaluation.seeds import per_task, seed_deviation
from metashot.experiments.formats import Grid, Layout, Marked
from metashot.experiments.outcome import Finding, Outcome
from metashot.presets.catalogue import PRESETS
from metashot.presets.settings import RunSettings
from metashot.utils.statistics import mean_and_ci95
from metashot.utils.text import counted


class Ours(NamedTuple):
    value: float
    ci95: float
    seed_deviation: float | None
    marks: list[str]


def accuracy_of(results: Sequence[Result]) -> Ours:
    return Ours(*mean_and_ci95(per_task(results)), seed_deviation(results), marks(results))


def _ours(finding: Finding) -> Ours | None:
    if finding.results:
        ours = accuracy_of(finding.results)
        differs = not ours.marks and any(result.reasons for result in finding.results)
        return ours._replace(marks=["see the notes"]) if differs else ours
    if timed := finding.analysis:
        return Ours(timed["seconds"], timed["ci95"], None, ["other hardware"])
    return None


def _row(cell: Cell, finding: Finding, digits: int) -> list[str]:
    ours, paper = _ours(finding), cell.papers_value
    if ours is None:
        return [cell.label, cell.paper or "", "not run" if cell.preset else "quoted from other work", "", ""]
    figure = Marked(f"{ours.value:.{digits}f} ± {ours.ci95:.{digits}f}", ours.marks)
    difference = "" if paper is None else f"{ours.value - paper:+.{digits}f}"
    deviation = "" if ours.seed_deviation is None else f"{ours.seed_deviation:.2f}"
    return [cell.label, cell.paper or "", figure, difference, deviation]


def _grid(outcome: Outcome, column: str) -> Grid:
    digits = 4 if outcome.experiment.shows == "seconds" else 2
    rows = [_row(cell, outcome.of(cell), digits) for cell in outcome.experiment.cells() if cell.column == column]
    header = ["", "paper", "ours", "difference", "deviation between seeds"]
    if not any(row[1] for row in rows):
        header[2] = "test accuracy"
    shown = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return Grid(column, [header[index] for index in shown], [[row[index] for index in shown] for row in rows])


class CoreHours(NamedTuple):
    earlier: float  # of the runs that it started from, whose hardware it does not record
    own: float


def core_hours(result: Result) -> CoreHours:
    """Counts the processor's time behind a result."""
    earlier = sum(run.get("core_hours", 0) for run in result.training.get("started_from", []))
    return CoreHours(earlier, result.training.get("core_hours", 0))


def protocol_of(results: Sequence[Result]) -> str:
    """Words the data, the budget and the hardware."""
    first, backbone = results[0], results[0].data.get("backbone")
    hardware = dict.fromkeys(used["hardware"] for result in results for used in result.training["environments"])
    through = f" through {backbone['name']} at {backbone['image_size']} pixels" if backbone else ""
    earlier, own = core_hours(first)
    hours = f", {own:.2f} core-hours" if own >= 0.005 else ""
    hours += f", after {earlier:.2f} core-hours of earlier runs" if earlier >= 0.005 else ""
    budget = f"{counted(first.steps_trained, 'step')} of {counted(first.settings['batch_size'], 'task')}"
    return (
        f"{budget} on {'+'.join(first.trained_on)}{through}, {counted(len(results), 'seed')}; "
        f"{' and '.join(hardware)}{hours}; {first.tasks:,} {first.split} tasks"
    )


def _changed_settings(result: Result, outcome: Outcome) -> list[str]:
    """Lists the changes to its preset of a row that has no figure in the paper."""
    own = asdict(PRESETS[result.preset]) | outcome.experiment.protocol
    unsaid = (*RunSettings.bookkeeping, "seed", "steps", "batch_size", "train_on_val")
    changed = {name: value for name, value in result.settings.items() if own.get(name, value) != value}
    return [
        f"trained with {name}={value}, its preset with {own[name]}"
        for name, value in changed.items()
        if name not in unsaid
    ]


def _sentences(finding: Finding, outcome: Outcome) -> list[str]:
    if not finding.results:
        return [f"timed on {(finding.analysis or {})['hardware']}, with the rows in memory; the paper's on a GPU"]
    first = finding.results[0]
    said = [protocol_of(finding.results), *(reason for result in finding.results for reason in result.reasons)]
    return said if first.paper else said + _changed_settings(first, outcome)


def _notes(outcome: Outcome) -> list[str]:
    """Gives what holds for the whole table, and then the rest, column by column."""
    by_cell = [(cell, _sentences(finding, outcome)) for cell, finding in outcome.found()]
    every = dict.fromkeys(sentence for _, said in by_cell for sentence in said)
    shared = [sentence for sentence in every if all(sentence in said for _, said in by_cell)]
    notes = [f"All our rows: {sentence}." for sentence in shared]
    for column in outcome.experiment.columns:
        cells = [(cell.label, said) for cell, said in by_cell if cell.column == column]
        own = [(label, [one for one in said if one not in shared]) for label, said in cells]
        notes += [f"{column}. {note}" for note in as_notes(own, "All our rows")]
    return notes


def laid_out(outcome: Outcome) -> Layout:
    """Returns the title, one grid for each of the paper's columns, and the notes."""
    experiment = outcome.experiment
    grids = [_grid(outcome, column) for column in experiment.columns]
    return f"{experiment.source}: {experiment.title}", grids, _notes(outcome)


def as_rows(outcome: Outcome) -> list[dict[str, Any]]:
    """Gives one row for each cell of the paper's table."""
    rows = []
    for cell in outcome.experiment.cells():
        finding = outcome.of(cell)
        ours = _ours(finding)
        rows.append(
            {
                "row": cell.label,
                "task": cell.column,
                "preset": cell.preset,
                "paper": cell.papers_value,
                "paper_ci95": cell.papers_ci95,
                "ours": ours and ours.value,
                "ci95": ours and ours.ci95,
                "difference": ours.value - cell.papers_value if ours and cell.papers_value else None,
                "seed_sd": ours and ours.seed_deviation,
                "marks": ours.marks if ours else ["not run" if cell.preset else "quoted"],
                "caveats": caveat_texts(finding.results),
            }
        )
    return rows
