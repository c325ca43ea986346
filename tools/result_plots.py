"""The plots of the page of results."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tools.result_files import seeds, stored

_CURVES = {"20-way 1-shot": "aml_omniglot_20way_1shot_cpu", "5-way 1-shot": "aml_omniglot_5way_1shot_cpu"}


def draw_curves(path: Path) -> None:
    figure = Figure((8, 3.4), layout="constrained")
    for axes, (task, name) in zip(figure.subplots(1, len(_CURVES)), _CURVES.items(), strict=True):
        result = seeds(name)[0]
        assert result.paper
        steps, mean, ci95 = np.transpose(
            [[v[key] for key in ("step", "accuracy", "ci95")] for v in result.training["validations"]]
        )
        tasks = steps * result.settings["batch_size"]
        axes.axhline(result.paper["accuracy"], color="#d55e00", linestyle="--", label="the paper's test accuracy")
        axes.plot(tasks, mean, "o-", color="#0072b2", markersize=3, label="our validation accuracy")
        axes.fill_between(tasks, mean - ci95, mean + ci95, color="#0072b2", alpha=0.2, linewidth=0)
        axes.errorbar(
            1.06 * tasks[-1], result.accuracy, result.ci95, fmt="s", color="#009e73", label="our test accuracy"
        )
        after = ", after the 20-way run's" if result.training["started_from"] else ""
        axes.set(xlabel=f"training tasks{after}", ylabel="accuracy (%)", xlim=(0, None))
        axes.set_title(f"AML on Omniglot, {task} (short run)", fontsize=10)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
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
