"""The plots of the page of results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metashot.evaluation.caveats import marks, with_marks
from metashot.evaluation.papers import fair_interval
from tools.result_files import seeds, stored

_BEYOND = 1.06  # where the final scores stand, as a share of the run's hours


def _hours(training: Mapping[str, Any]) -> np.ndarray:
    """Estimates the core-hours at each validation. A run records only their sum."""
    steps = np.array([one["step"] for one in training["validations"]])
    return steps / steps[-1] * training["core_hours"]


def _draw_validations(
    axes: Axes,
    training: Mapping[str, Any],
    hours_before: float = 0,
    color: str = "#0072b2",
    label: str = "our validation classes",
) -> None:
    mean, ci95 = np.transpose([[one["accuracy"], one["ci95"]] for one in training["validations"]])
    hours = hours_before + _hours(training)
    axes.plot(hours, mean, "o-", color=color, markersize=3, label=label)
    axes.fill_between(hours, mean - ci95, mean + ci95, color=color, alpha=0.2, linewidth=0)


def _draw_curve(axes: Axes, title: str, name: str) -> None:
    tested, fitted = seeds(name)[0], seeds(f"{name}-train")[0]
    assert tested.paper
    axes.axhline(tested.paper["accuracy"], color="#d55e00", linestyle="--", label="the paper's test classes")
    _draw_validations(axes, tested.training)
    beyond = _BEYOND * tested.training["core_hours"]
    axes.plot(beyond, fitted.accuracy, "^", color="#555555", label="our training classes")
    axes.errorbar(beyond, tested.accuracy, fair_interval(tested), fmt="s", color="#009e73", label="our test classes")
    label = "core-hours, after the run that it started from" if tested.training.get("started_from") else "core-hours"
    axes.set(xlabel=label, ylabel="accuracy (%)", xlim=(0, None))
    axes.locator_params(axis="x", nbins=5)  # a run of minutes has long labels
    axes.set_title(with_marks(title, marks([tested])), fontsize=10)
    axes.grid(alpha=0.3)


def draw_curves(runs: dict[str, str], path: Path) -> None:
    """Draws for each title a run's validation against its core-hours, and its test and training classes' scores."""
    columns, rows = min(2, len(runs)), (len(runs) + 1) // 2
    figure = Figure((9, 3 * rows + 0.4), layout="constrained")
    for number, (title, name) in enumerate(runs.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_curve(axes, title, name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=9)
    figure.savefig(path, dpi=100)


def draw_representation(path: Path) -> None:
    """Draws the ResNet's centroids on miniImageNet, through its first run and the one that went on from it."""
    first, tested = seeds("resnet_imagenet900")[0].backbone_training, seeds("resnet_imagenet900_tuned")[0]
    onward, papers = tested.backbone_training, seeds("raml_mini_1shot_resnet_cpu")[0].paper
    assert first
    assert onward
    assert papers
    figure = Figure((8, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.axhline(papers["accuracy"], color="#d55e00", linestyle="--", label="RAML's paper, test classes")
    _draw_validations(axes, first, label="validation, at 64 pixels")
    _draw_validations(axes, onward, first["core_hours"], "#cc79a7", "validation, at 96 pixels and with compression")
    beyond = _BEYOND * (first["core_hours"] + onward["core_hours"])
    axes.errorbar(beyond, tested.accuracy, tested.ci95, fmt="s", color="#009e73", label="our test classes")
    axes.set_title(with_marks("Centroids on miniImageNet, 1-shot", marks([tested])), fontsize=10)
    axes.set(xlabel="core-hours", ylabel="accuracy (%)", xlim=(0, None))
    axes.legend(loc="lower right", fontsize=9)
    axes.grid(alpha=0.3)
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
