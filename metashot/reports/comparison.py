"""Paired differences between results, and whether their tasks are the same."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from metashot.errors import UserError
from metashot.reports.formats import Grid, as_text
from metashot.reports.results import Result, marks, paired_difference, with_marks


def source_of(result: Result, split: str) -> str:
    """Equal for the same images, as pixels or as any backbone's features of them."""
    data = result["data"]
    if data["name"].startswith("glyphs"):
        return "glyphs"
    return data.get("images", {}).get(split) or data["splits"][split]["fingerprint"]


def _why_sources_differ(first: Result, second: Result, split: str) -> str:
    seeds = [result["settings"].get("split_seed", 0) for result in (first, second)]
    if seeds[0] != seeds[1]:
        return f"their classes were split differently, with split_seed {seeds[0]} and {seeds[1]}"
    described = (
        "{name} ({origin}; {classes} classes, {rows:,} rows)".format(
            **result["data"], **result["data"]["splits"][split]
        )
        for result in (first, second)
    )
    return f"their {split} splits are not known to be the same source images: {' and '.join(described)}"


def check_same_tasks(named: Sequence[tuple[str, Result]], sources: Sequence[str]) -> None:
    """It needs only each result's data, settings, task shape, split and seed."""
    first_name, first = named[0]
    for (name, result), source in zip(named, sources, strict=True):
        keys = ("way", "split", "shot", "query", "seed")
        causes = [f"{key} is {first[key]} and {result[key]}" for key in keys if first[key] != result[key]]
        if source != sources[0] and first["split"] == result["split"]:
            causes.append(_why_sources_differ(first, result, first["split"]))
        if causes:
            raise UserError(
                f"{first_name} and {name} cannot be paired, as their tasks differ: {'; '.join(causes)}. "
                "Compare runs on the same images and way, or evaluate each by itself."
            )


def _protocol(result: Result) -> dict[str, Any]:
    backbone = result["data"].get("backbone")
    return {
        "queries": "transductive" if result["transductive"] else "inductive",
        "trained on": "+".join(result["trained_on"]),
        "training tasks": f"{result['steps_trained']:,} × {result['settings']['batch_size']}",
        "training shot": result["settings"]["shot"],
        "checkpoint": result["checkpoint"]["selection"],
        "input": f"features of {backbone['name']}" if backbone else result["data"]["origin"],
        "row shape": "×".join(map(str, result["data"]["row_shape"])),
    }


def compare_results(named: Sequence[tuple[str, Result]]) -> dict[str, Any]:
    """Of results on the same tasks. Each difference is the later minus the earlier."""
    protocols = [_protocol(result) for _, result in named]
    differences = []
    for (first_name, first), (name, result) in combinations(named, 2):
        difference, ci95 = paired_difference([result], [first])
        pair = {"run": name, "minus": first_name, "marks": marks([first, result])}
        differences.append({**pair, "difference": difference, "ci95": ci95})
    return {
        "format_version": 1,
        "tasks": min(result["tasks"] for _, result in named),
        **{key: named[0][1][key] for key in ("way", "shot", "query", "split", "seed")},
        "runs": [
            {"run": name, **{key: result[key] for key in ("accuracy", "ci95")}, "marks": marks([result])}
            for name, result in named
        ],
        "differences": differences,
        "protocol_differences": {
            topic: values
            for topic in protocols[0]
            if len(set(values := [protocol[topic] for protocol in protocols])) > 1
        },
    }


def summarize_comparison(compared: dict[str, Any]) -> str:
    runs = [run["run"] for run in compared["runs"]]
    scores = [
        [run["run"], with_marks("{accuracy:.2f} ± {ci95:.2f}".format(**run), run["marks"])] for run in compared["runs"]
    ]
    pairs = [
        ["{run} − {minus}".format(**pair), with_marks("{difference:+.2f} ± {ci95:.2f}".format(**pair), pair["marks"])]
        for pair in compared["differences"]
    ]
    grids = [Grid("", ["run", "accuracy (%)"], scores), Grid("", ["pair", "paired difference"], pairs)]
    if differing := compared["protocol_differences"]:
        rows = [[topic, *map(str, values)] for topic, values in differing.items()]
        grids.append(Grid("", ["their protocols differ in", *runs], rows))
    title = "The same {tasks:,} {split} tasks, {way}-way {shot}-shot, {query} queries a class".format(**compared)
    return as_text(title, grids, ["The 95% intervals are over tasks. They leave out how much runs vary by seed."])
