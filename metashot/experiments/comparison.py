"""Paired differences between results, and whether their tasks are the same."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from metashot.data.catalogue import SOURCES
from metashot.evaluation.results import (
    Result,
    marks,
    paired_difference,
    per_task,
    seed_deviation,
    settings_of,
    with_marks,
)
from metashot.experiments.formats import Grid, as_text
from metashot.presets.settings import RunSettings
from metashot.utils.errors import UserError
from metashot.utils.statistics import mean_and_ci95

_SAID_ABOVE = ("steps", "batch_size", "shot")


def source_of(result: Result, split: str) -> str:
    """Equal for the same images, as pixels or as any backbone's features of them."""
    data = result["data"]
    if getattr(SOURCES.get(data["name"]), "is_generated", False):
        return data["origin"]
    return data.get("images", {}).get(split) or data["splits"][split]["fingerprint"]


def tasks_of(result: Result) -> dict[str, Any]:
    shape = {key: result[key] for key in ("way", "split", "shot", "query", "seed")}
    return shape | {"imbalance": result.get("imbalance"), "outliers": result.get("outliers", 0)}


def _why_sources_differ(first: Result, second: Result, split: str) -> str:
    seeds = [result["settings"].get("split_seed", 0) for result in (first, second)]
    ways = [result["settings"].get("class_split", "standard") for result in (first, second)]
    if ways[0] != ways[1]:
        return f"their classes were split differently, with class_split {ways[0]} and {ways[1]}"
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
        ones, others = tasks_of(first), tasks_of(result)
        causes = [f"{key} is {value} and {others[key]}" for key, value in ones.items() if value != others[key]]
        if source != sources[0] and first["split"] == result["split"]:
            causes.append(_why_sources_differ(first, result, first["split"]))
        if causes:
            raise UserError(
                f"{first_name} and {name} cannot be paired, as their tasks differ: {'; '.join(causes)}. "
                "Compare runs on the same images and way, or evaluate each by itself."
            )


def _protocol(result: Result) -> dict[str, Any]:
    backbone, settings = result["data"].get("backbone"), settings_of(result)
    return {
        "queries": "transductive" if result["transductive"] else "inductive",
        "trained on": "+".join(result["trained_on"]) or "nothing",
        "training tasks": f"{result['steps_trained']:,} × {settings.get('batch_size', 0)}",
        "training shot": settings.get("shot"),
        "checkpoint": result["checkpoint"]["selection"],
        "input": f"features of {backbone['name']}" if backbone else result["data"]["origin"],
        "row shape": "×".join(map(str, result["data"]["row_shape"])),
        "method": result["method"],
        "shuffle": result.get("shuffle"),
        **{name: value for name, value in settings.items() if name not in (*RunSettings.bookkeeping, *_SAID_ABOVE)},
    }


def on_common_tasks(named: Sequence[tuple[str, Result]]) -> list[tuple[str, Result]]:
    """Each with its figures on the first tasks, which all were scored on."""
    tasks, cut = min(len(result["per_task"]) for _, result in named), []
    for name, result in named:
        if len(result["per_task"]) > tasks:
            accuracy, ci95 = mean_and_ci95(per_task([result])[:tasks])
            result = {
                **result,
                "per_task": result["per_task"][:tasks],
                "tasks": tasks,
                "accuracy": accuracy,
                "ci95": ci95,
            }
        cut.append((name, result))
    return cut


def by_seeds(named: Sequence[tuple[str, Result]]) -> dict[str, list[Result]]:
    """Runs that differ in their seed alone, under the name of the first."""
    groups: dict[str, list[Result]] = {}
    for name, result in named:
        for seeds in groups.values():
            is_alike = _protocol(seeds[0]) | {"seed": 0} == _protocol(result) | {"seed": 0}
            if is_alike and all(one["settings"].get("seed") != result["settings"].get("seed") for one in seeds):
                seeds.append(result)
                break
        else:
            groups[name] = [result]
    return groups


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
        **tasks_of(named[0][1]),
        "runs": [
            {"run": name, **{key: result[key] for key in ("accuracy", "ci95")}, "marks": marks([result])}
            for name, result in named
        ],
        "differences": differences,
        "groups": [
            {"run": name, "seeds": len(seeds), "seed_deviation": seed_deviation(seeds), "marks": marks(seeds)}
            | dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task(seeds)), strict=True))
            for name, seeds in by_seeds(named).items()
            if len(seeds) > 1
        ],
        "protocol_differences": {
            topic: [protocol.get(topic) for protocol in protocols]
            for topic in dict.fromkeys(topic for protocol in protocols for topic in protocol)
            if len({str(protocol[topic]) for protocol in protocols if topic in protocol}) > 1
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
    figure = "{accuracy:.2f} ± {ci95:.2f}"
    if groups := compared["groups"]:
        means = [
            [
                one["run"],
                str(one["seeds"]),
                with_marks(figure.format(**one), one["marks"]),
                f"{one['seed_deviation']:.2f}",
            ]
            for one in groups
        ]
        grids.append(Grid("", ["runs like", "seeds", "their mean", "deviation between seeds"], means))
    if differing := compared["protocol_differences"]:
        rows = [[topic, *map(str, values)] for topic, values in differing.items()]
        grids.append(Grid("", ["their protocols differ in", *runs], rows))
    title = "The same {tasks:,} {split} tasks, {way}-way {shot}-shot, {query} queries a class".format(**compared)
    return as_text(title, grids, ["The 95% intervals are over tasks. They leave out how much runs vary by seed."])
