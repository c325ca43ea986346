"""A result in a few lines."""

from collections.abc import Mapping
from typing import Any

from metashot.evaluation.results import reasons


def summarize(result: Mapping[str, Any]) -> str:
    baseline, paper, checkpoint = result["baseline"], result["paper"], result["checkpoint"]
    backbone = result["data"].get("backbone")
    mode = "transductive" if result["transductive"] else "inductive"
    if shuffle := result.get("shuffle"):
        mode += f", weights shuffled {shuffle.replace('_', ' ')}"

    def row(name: str, figure: Mapping[str, Any]) -> str:
        interval = "" if figure["ci95"] is None else f" ± {figure['ci95']:.2f}"
        return f"  {name:<24}{figure['accuracy']:6.2f}{interval}"

    if result["imbalance"]:
        mode += f", imbalanced with α = {result['imbalance']:g}"
    lines = [
        "{preset}: {tasks:,} {split} tasks, {way}-way {shot}-shot, {query} queries a class, ".format(**result) + mode
    ]
    if result["trained_on"]:
        lines.append(
            f"Trained for {result['steps_trained']:,} steps on the {' and '.join(result['trained_on'])} classes. "
            f"This is the checkpoint of step {checkpoint['step']:,} ({checkpoint['selection']})."
        )
    if backbone:
        lines.append("Backbone {name} ({revision}) at {image_size} pixels.".format(**backbone))
    if result["tuning"]:
        chosen = ", ".join(f"{name}={value}" for name, value in result["tuning"]["chosen"].items())
        lines.append(f"Chosen on the validation classes: {chosen or 'nothing, as it has no setting to choose'}.")
    lines += [f"Scored on {result['hardware']}.", "", row("accuracy (%)", result)]
    lines.append(f"{row(baseline['name'], baseline)}   on {baseline['on']}")
    lines.append(f"  {'paired difference':<24}{baseline['difference']:+6.2f} ± {baseline['difference_ci95']:.2f}")
    if result["outliers"]:
        found = row("AUROC (%)", {"accuracy": result["auroc"], "ci95": result["auroc_ci95"]})
        lines.append(f"{found}   against {result['outliers']} other classes; the centroid has {baseline['auroc']:.2f}")
    if paper:
        verdict = "the same data, budget and protocol" if paper["comparable"] else "the differences are below"
        lines.append(f"{row('paper', paper)}   {paper['source']}: {verdict}")
    if notes := reasons(result):
        lines += ["", "Differences from the paper:" if paper else "Notes:", *(f"  - {note}" for note in notes)]
    return "\n".join(lines)
