"""A result in a few lines."""

from collections.abc import Mapping
from typing import Any

from metashot.reports.results import reasons


def summarize(result: Mapping[str, Any]) -> str:
    baseline, paper, checkpoint = result["baseline"], result["paper"], result["checkpoint"]
    backbone = result["data"].get("backbone")
    mode = "transductive" if result["transductive"] else "inductive"
    if shuffle := result.get("shuffle"):
        mode += f", weights shuffled {shuffle.replace('_', ' ')}"

    def row(name: str, figure: Mapping[str, Any]) -> str:
        interval = "" if figure["ci95"] is None else f" ± {figure['ci95']:.2f}"
        return f"  {name:<24}{figure['accuracy']:6.2f}{interval}"

    lines = [
        "{preset}: {tasks:,} {split} tasks, {way}-way {shot}-shot, {query} queries a class, ".format(**result) + mode,
        f"Checkpoint of step {checkpoint['step']:,} ({checkpoint['selection']}); "
        f"{result['steps_trained']:,} steps trained on {'+'.join(result['trained_on'])}; "
        f"scored on {result['hardware']}",
        *(["Backbone {name} ({revision}) at {image_size} pixels".format(**backbone)] if backbone else []),
        "",
        row("accuracy (%)", result),
        row(baseline["name"], baseline),
        f"  {'paired difference':<24}{baseline['difference']:+6.2f} ± {baseline['difference_ci95']:.2f}",
    ]
    if paper:
        verdict = "the same data, budget and protocol" if paper["comparable"] else "not comparable"
        lines.append(f"{row('paper', paper)}   {paper['source']}: {verdict}")
    if notes := reasons(result):
        lines += ["", "Not comparable with the paper:" if paper else "Notes:", *(f"  - {note}" for note in notes)]
    return "\n".join(lines)
