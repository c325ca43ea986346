"""A result in a few lines."""

from collections.abc import Mapping
from typing import Any


def summarize(result: Mapping[str, Any]) -> str:
    baseline, paper, checkpoint = result["baseline"], result["paper"], result["checkpoint"]
    backbone = result["data"].get("backbone")
    mode = "transductive" if result["transductive"] else "inductive"

    def row(name: str, figure: Mapping[str, Any]) -> str:
        return f"  {name:<24}{figure['accuracy']:6.2f} ± {figure['ci95']:.2f}"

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
    notes = paper["reasons"] if paper else result["caveats"]
    if notes:
        lines += ["", "Not comparable with the paper:" if paper else "Notes:", *(f"  - {note}" for note in notes)]
    return "\n".join(lines)
