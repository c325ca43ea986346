"""The report's charts, each as an image that the page holds."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from metashot.evaluation.report.diagnosis import Reliability
from metashot.heads.predictor import Explanation
from metashot.utils.pages import data_url

_BLUE, _ORANGE = "#0072b2", "#d55e00"
_NARROWEST_BAR = 2.0  # points of accuracy
_WIDEST_BAR = 10.0
_MOST_TICKS = 20


def _axes() -> Any:
    axes = Figure((4.2, 3.1), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _image(axes: Any) -> str:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "metashot"}):  # the same result gives the same page
        axes.figure.savefig(file, format="svg", metadata={"Date": None})
    return data_url(file.getvalue(), "svg+xml")


def spread(per_task: Sequence[float]) -> str:
    """Draws a histogram. Accuracies come in steps of one query, so each bar spans a whole number of those steps."""
    values = np.unique(per_task)
    step = min(np.diff(values).min(), _WIDEST_BAR) if len(values) > 1 else _WIDEST_BAR
    width = step * np.ceil(_NARROWEST_BAR / step)
    axes = _axes()
    axes.hist(per_task, np.arange(values[-1] + step / 2, values[0] - step / 4 - width, -width)[::-1], color=_BLUE)
    axes.axvline(np.mean(per_task), color=_ORANGE, label="the mean", clip_on=False)
    axes.set(xlabel="a task's accuracy (%)", ylabel="tasks", xlim=(0, 100))
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False)
    return _image(axes)


def reliability(bins: Reliability) -> str:
    axes = _axes()
    shares = 100 * bins.queries / bins.queries.sum()
    axes.bar(np.minimum(bins.confidence // 10, 9) * 10 + 5, shares, 9, color="0.85", label="share of the queries")
    axes.plot([0, 100], [0, 100], "--", color="0.4", linewidth=1)
    axes.plot(bins.confidence, bins.accuracy, "o-", color=_BLUE, label="accuracy", clip_on=False)
    axes.set(xlabel="confidence (%)", ylabel="%", xlim=(0, 100), ylim=(0, 100))
    axes.legend(frameon=False, loc="best")
    return _image(axes)


def _group_by_class(axis: Any, line: Any, labels: np.ndarray) -> None:
    """Marks where each class begins, among sorted `labels`."""
    classes, starts, counts = np.unique(labels, return_index=True, return_counts=True)
    every = -(-len(classes) // _MOST_TICKS)
    axis.set_ticks(
        (starts + counts / 2 - 0.5)[::every],
        [str(label + 1) for label in classes[::every]],
        fontsize=7 if len(classes) > 10 else None,
    )
    for start in starts[1:] if every == 1 else ():
        line(start - 0.5, color="0.3", linewidth=0.5)


def heat_map(explanation: Explanation, support_labels: np.ndarray, query_labels: np.ndarray) -> str:
    known = np.flatnonzero(query_labels >= 0)
    axes = _axes()
    # What all queries share would use up the scale, and hide how they differ.
    values = np.asarray(explanation.values)[0, known]
    differences = values - values.mean(0)
    limit = float(np.percentile(np.abs(differences), 99)) or 1.0
    shown = axes.imshow(differences, "RdBu_r", aspect="auto", interpolation="none", vmin=-limit, vmax=limit)
    axes.figure.colorbar(shown, label="minus its column's mean")
    axes.set(xlabel=explanation.columns or "support rows, by class", ylabel="queries, by true class")
    _group_by_class(axes.yaxis, axes.axhline, query_labels[known])
    if not explanation.columns:
        _group_by_class(axes.xaxis, axes.axvline, support_labels)
    return _image(axes)
