"""The papers' figures, drawn from an outcome."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from metashot.evaluation.caveats import marks, with_marks
from metashot.experiments.outcome import Outcome

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # told apart with any colour vision
_MARKERS = "os^Dv"


def _curves(figure: Figure, outcome: Outcome) -> None:
    figure.set_size_inches(7, 4.4)
    axes = figure.subplots()
    for (cell, finding), colour, marker in zip(outcome.found(), _COLOURS, _MARKERS, strict=False):
        runs = [result.training["validations"] for result in finding.results]
        steps, mean, ci95 = (
            np.mean([[v[key] for v in run] for run in runs], 0) for key in ("step", "accuracy", "ci95")
        )
        axes.plot(steps, mean, color=colour, marker=marker, markersize=3, label=cell.label)
        axes.fill_between(steps, mean - ci95, mean + ci95, color=colour, alpha=0.2, linewidth=0)
    batch_size = finding.results[0].settings["batch_size"]
    axes.set(xlabel=f"steps of {batch_size} tasks", ylabel="validation accuracy (%), with its 95% interval")
    axes.set_title(cell.column, fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def _generated_weights(figure: Figure, outcome: Outcome) -> None:
    analysis: Any = outcome.found()[0][1].analysis
    classes = np.array(analysis["classes"])
    tasks, way = classes.shape
    figure.set_size_inches(9, 9)
    for (by_class, by_query), name in zip(figure.subplots(2, 2), ("inputs", "weights"), strict=True):
        points = np.reshape(analysis[name], (tasks, way, way, 2))
        what = "The generator's inputs" if name == "inputs" else "The generated weights"
        everything = points.reshape(-1, 2).T
        by_class.scatter(*everything, 2, np.broadcast_to(classes[:, None], points.shape[:3]).ravel(), cmap="tab20")
        by_class.set_title(f"{what}, coloured by validation class", fontsize=10)
        by_query.scatter(*everything, 2, "0.85")
        for query, (size, marker) in enumerate(((150, "o"), (50, "x"))):
            paint = {"facecolors": "none", "edgecolors": _COLOURS[0]} if marker == "o" else {"color": _COLOURS[1]}
            by_query.scatter(
                *points[0, query].T, size, marker=marker, linewidths=2, label=f"query {query + 1}", **paint
            )
        by_query.set_title(f"{what} for two queries of one task", fontsize=10)
        for axes in (by_class, by_query):
            axes.set(xticks=[], yticks=[])
    figure.legend(*by_query.get_legend_handles_labels(), loc="outside lower right", ncols=2)


def _gated_features(figure: Figure, outcome: Outcome) -> None:
    found = outcome.found()
    figure.set_size_inches(max(3.2 * len(found), 7), 7.4)
    for column, (cell, finding) in zip(figure.subplots(2, len(found), squeeze=False).T, found, strict=True):
        for axes, (when, shown) in zip(column, (finding.analysis or {}).items(), strict=True):
            for label, points in enumerate(np.array(shown["points"])):
                style = {"color": _COLOURS[label % 5], "marker": _MARKERS[label % 5], "alpha": 0.7, "linewidths": 0}
                axes.scatter(*points.T, 10, label=f"class {label + 1}", **style)
            spreads = "D1 {d1:.3g}, D2 {d2:.3g}".format(**shown) + f", D2/D1 {shown['d2'] / shown['d1']:.2f}"
            axes.set_title(f"{cell.label}, {finding.results[0].shot}-shot, {when} the gate\n{spreads}", fontsize=9)
            axes.set(xticks=[], yticks=[])
    key = "One test task. D1: the spread within classes. D2: the spread between their means."
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, title=key, markerscale=2)


_DRAWERS: dict[str, Callable[[Figure, Outcome], None]] = {
    "curves": _curves,
    "generated_weights": _generated_weights,
    "gated_features": _gated_features,
}


def as_png(outcome: Outcome) -> bytes | None:
    """Draws the figure; or gives None for a table, or if no run is there to draw."""
    experiment = outcome.experiment
    if experiment.shows not in _DRAWERS or not outcome.found():
        return None
    figure = Figure(layout="constrained")
    _DRAWERS[experiment.shows](figure, outcome)
    results = [result for _, finding in outcome.found() for result in finding.results]
    figure.suptitle(f"{experiment.source}: {experiment.title}\n{with_marks('our runs', marks(results))}", fontsize=11)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100, metadata={"Software": "metashot"})
    return picture.getvalue()
