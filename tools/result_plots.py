"""The plots of the page of results."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metashot.evaluation.caveats import marks, with_marks
from tools.result_files import seeds, stored


def _draw_curve(axes: Axes, title: str, name: str) -> None:
    tested, fitted = seeds(name)[0], seeds(f"{name}-train")[0]
    assert tested.paper
    steps, mean, ci95 = np.transpose(
        [[one[key] for key in ("step", "accuracy", "ci95")] for one in tested.training["validations"]]
    )
    hours = steps / steps[-1] * tested.training["core_hours"]  # a run records only their sum
    axes.axhline(tested.paper["accuracy"], color="#d55e00", linestyle="--", label="the paper's test classes")
    axes.plot(hours, mean, "o-", color="#0072b2", markersize=3, label="our validation classes")
    axes.fill_between(hours, mean - ci95, mean + ci95, color="#0072b2", alpha=0.2, linewidth=0)
    beyond = 1.06 * hours[-1]
    axes.plot(beyond, fitted.accuracy, "^", color="#555555", label="our training classes")
    axes.errorbar(beyond, tested.accuracy, tested.ci95_classes, fmt="s", color="#009e73", label="our test classes")
    label = "core-hours, after the run that it started from" if tested.training.get("started_from") else "core-hours"
    axes.set(xlabel=label, ylabel="accuracy (%)", xlim=(0, None))
    axes.set_title(with_marks(title, marks([tested])), fontsize=10)
    axes.grid(alpha=0.3)


def draw_curves(runs: dict[str, str], path: Path) -> None:
    """For each of four titles, a run's validation against its core-hours, and its test and training classes' scores."""
    figure = Figure((9, 6.4), layout="constrained")
    for axes, (title, name) in zip(figure.subplots(2, 2).flat, runs.items(), strict=True):
        _draw_curve(axes, title, name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=9)
    figure.savefig(path, dpi=100)


def draw_causes(path: Path) -> None:
    rows = stored("benchmark-awgim_causes")["measured"][::-1]
    names = [row["change"] for row in rows]
    gain, ci95 = ([row[key] for row in rows] for key in ("over_centroid", "over_centroid_ci95"))
    trained_on = [row["on_training_classes"] - row["centroid_on_training_classes"] for row in rows]
    figure = Figure((8, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=1)
    axes.errorbar(gain, names, xerr=ci95, fmt="o", color="#0072b2", markersize=4, label="on the validation classes")
    axes.plot(trained_on, names, "s", color="#d55e00", markersize=4, label="on the classes that it trained on")
    axes.set_xlabel("AWGIM's accuracy minus the centroid's, in points")
    axes.set_title("One change at a time (short runs, stand-in features)", fontsize=10)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=100)
