"""Writes docs/results.md, its plots and the README's headline table from the files in results/."""

import json
import re
from pathlib import Path
from typing import Any

import jinja2

from metashot.configs.presets import PRESETS
from metashot.reports.comparison import check_same_tasks, source_of
from metashot.reports.formats import as_markdown
from metashot.reports.outcome import Outcome
from metashot.reports.papers import experiments
from metashot.reports.plots import as_png
from metashot.reports.results import Result, marks, paired_difference, read_result, with_marks
from metashot.reports.tables import accuracy_of, laid_out

ROOT = Path(__file__).resolve().parents[1]
RESULTS, DOCS = ROOT / "results", ROOT / "docs"


def _outcomes() -> dict[str, Outcome]:
    return {name: Outcome.load(path) for name in experiments() if (path := RESULTS / f"{name}.json").exists()}


def seeds(name: str) -> list[Result]:
    """`TABLE:PRESET` is a cell of a table. Any other name is a result file, with its `-seedN` files."""
    table, _, key = name.partition(":")
    if key:
        finding = _outcomes()[table].findings.get(key) if table in _outcomes() else None
        return finding.results if finding else []
    return [
        read_result(path)
        for pattern in (f"{name}.json", f"{name}-seed?.json")
        for path in sorted(RESULTS.glob(pattern))
    ]


def accuracy(name: str, spread: bool = True) -> str:
    ours = accuracy_of(seeds(name))
    between_seeds = f", deviation {ours.seed_deviation:.2f} between seeds" if spread and ours.seed_deviation else ""
    return with_marks(f"{ours.value:.2f} ± {ours.ci95:.2f}{between_seeds}", ours.marks)


def centroid(name: str) -> str:
    """It trains nothing, so no run's length qualifies it."""
    results = seeds(name)
    return with_marks(f"{results[0]['baseline']['accuracy']:.2f}", [m for m in marks(results) if m != "short run"])


def run_row(name: str) -> str:
    results = seeds(name)
    first, full = results[0], PRESETS[results[0]["preset"]]
    difference = paired_difference(results, [first["baseline"]])
    hardware = " and ".join(dict.fromkeys(used["hardware"] for used in first["training"]["environments"]))
    cells = [
        f"[`{first['preset']}`](../results/{name}.json)" + f", {len(results)} seeds" * (len(results) > 1),
        f"{first['steps_trained']:,} × {first['settings']['batch_size']} ({full.steps:,} × {full.batch_size})",
        f"{first['training']['seconds'] / 60:.0f} min; {re.sub(r'[(]R[)]| Processor', '', hardware)}",
        f"{first['tasks']:,}",
        accuracy(name),
        with_marks("{:+.2f} ± {:.2f}".format(*difference), marks(results)),
    ]
    return f"| {' | '.join(cells)} |"


def verdict(difference: float, ci95: float) -> str:
    return "undecided at this budget" if abs(difference) <= ci95 else "holds" if difference > 0 else "does not hold"


def claim_row(text: str, better: str, worse: str) -> str:
    first, second = seeds(better), seeds(worse)
    if not (first and second):
        return f"| {text} | not run | undecided |"
    pair = [(better, first[0]), (worse, second[0])]
    if better.partition(":")[0] != worse.partition(":")[0]:  # the cells of one table were scored on the same tasks
        check_same_tasks(pair, [source_of(result, result["split"]) for _, result in pair])
    difference = paired_difference(first, second)
    figure = with_marks("{:+.2f} ± {:.2f}".format(*difference), marks([*first, *second]))
    return f"| {text} | {figure} | {verdict(*difference)} |"


def table(outcome: Outcome) -> str:
    """Without the columns that have no figure of ours."""
    title, grids, notes = laid_out(outcome)
    run = {cell.column for cell, _ in outcome.found()}
    grids = [grid for column, grid in zip(outcome.experiment.columns, grids, strict=True) if column in run]
    name = outcome.experiment.name
    picture = f"\n\n![{title}]({name}.png)" * (outcome.experiment.shows not in ("accuracy", "seconds"))
    return f"{as_markdown(title, grids, notes)}\n- From [`{name}.json`](../results/{name}.json).{picture}"


def pages() -> dict[Path, str]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    known: dict[str, Any] = {
        helper.__name__: helper for helper in (seeds, accuracy, centroid, run_row, claim_row, table)
    }
    known |= {"outcomes": _outcomes(), "experiments": experiments()}
    known["stored"] = lambda name: json.loads((RESULTS / f"{name}.json").read_bytes())
    headline = templates.get_template("headline.md.jinja").render(known)
    readme = re.sub(r"(?m)^\| method \|.*\n(\|.*\n)*", lambda _: headline, (ROOT / "README.md").read_text(), count=1)
    return {ROOT / "README.md": readme, DOCS / "results.md": templates.get_template("results.md.jinja").render(known)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
    for name, outcome in _outcomes().items():
        if picture := as_png(outcome):
            (DOCS / f"{name}.png").write_bytes(picture)
