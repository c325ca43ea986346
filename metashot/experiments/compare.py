"""Paired differences between runs and result files, on the same tasks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from metashot.data.caveats import caveats_to_json
from metashot.data.task_files import TaskFile
from metashot.evaluation.caveats import as_notes, marks, with_marks
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result, read_result
from metashot.evaluation.seeds import difference_over_seeds, paired_difference, per_task, seed_deviation
from metashot.experiments.formats import Grid, as_text
from metashot.experiments.same_tasks import Stated, check_same_tasks, tasks_of
from metashot.presets.settings import RunSettings
from metashot.runs.folder import GIVEN
from metashot.runs.opening import is_path, name_of, open_scored
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.statistics import mean_and_ci95

_SAID_ABOVE = ("steps", "batch_size", "shot")


def _check_flags_fit(name: str, stored: Result, asked: EvaluationRequest) -> None:
    """Refuses a flag that a result file does not follow, since it cannot be scored again."""
    if asked.inductive and stored.transductive:
        raise UserError(
            f"{Flag('inductive')} would have no effect: {name} is a transductive result. Name its run instead."
        )
    if asked.episodes:
        asked = replace(asked, episodes=TaskFile(Path(asked.episodes).expanduser()).digest)
    for flag, value in tasks_of(stored).items():
        if getattr(asked, flag) not in (value, getattr(EvaluationRequest, flag)):
            raise UserError(f"{Flag(flag)} would have no effect: {name} was scored with {flag}={value}. Leave it out.")


def _names_of(runs: Sequence[Any]) -> list[str]:
    """Names each by its path. Models in memory go by their Keras names, which may need a number."""
    names = [name_of(run) for run in runs]
    return [
        name if is_path(run) or names.count(name) == 1 else f"{name} #{place}"
        for place, (run, name) in enumerate(zip(runs, names, strict=True), 1)
    ]


def results_on_same_tasks(given: Sequence[Any], asked: EvaluationRequest) -> list[tuple[str, Result]]:
    """Scores runs on the same tasks: those of the first result file, if there is one.

    It refuses before it scores anything.
    """
    names = _names_of(given)
    by_name = dict(zip(names, given, strict=True))
    files = {name: read_result(Path(name).expanduser()) for name in names if name.lower().endswith(".json")}
    runs = {name: open_scored(by_name[name], "compare") for name in names if name not in files}
    for name, stored in files.items():
        _check_flags_fit(name, stored, asked)
        if stored.episodes and runs and not asked.episodes:
            raise UserError(f"{name} is on the tasks of a file. Give that file as {Flag('episodes')}.")
    if runs and (asked.all_way or any(stored.all_way for stored in files.values())):
        raise UserError(
            f"All-way tasks are not on a run's own data. Evaluate each run with {Flag('all_way')}, and compare the "
            "results."
        )
    for name, run in runs.items():
        if asked.sampler or any(stored.sampler for stored in files.values()):
            from metashot.methods.catalogue import check_takes_any_way  # result files alone need no TensorFlow

            check_takes_any_way(run.checkpoint.run.settings, name)
    if files:
        tasks = tasks_of(next(iter(files.values())))
    else:
        first = runs[names[0]].checkpoint.run.settings
        tasks = {
            name: getattr(asked, name)
            for name in ("split", "seed", "imbalance", "outliers", "episodes", "sampler", "all_way")
        }
        if not (asked.sampler or asked.episodes):
            tasks |= {"shot": asked.shot or first.shot, "query": asked.query or first.query}
    places = [asked.data_dir] if asked.data_dir else [*(run.data_dir for run in runs.values()), None]

    def stated(name: str, result: Result | None) -> Stated:
        if result:
            return Stated(name, result.data, result.settings, tasks_of(result))
        run = runs[name].checkpoint.run
        return Stated(
            name, run.data, asdict(run.settings), tasks | {"way": run.settings.way if tasks.get("shot") else None}
        )

    def scored(name: str) -> Result:
        from metashot.evaluation.evaluate import evaluate  # result files alone need no TensorFlow

        own = {"ckpt": by_name[name], "way": None, "episodes": asked.episodes}  # a run keeps its way
        return evaluate(replace(asked, **tasks | own))

    if all(tasks["split"] in run.checkpoint.run.data["splits"] for run in runs.values()):
        check_same_tasks([stated(name, files.get(name)) for name in names], places)
    named = [(name, files.get(name) or scored(name)) for name in names]
    check_same_tasks([stated(name, result) for name, result in named], places)
    shared = min(result.tasks for _, result in named)
    if not runs and asked.tasks and asked.tasks > shared:
        raise UserError(
            f"{Flag('tasks')} would have no effect: these result files share only {shared:,} tasks. Leave it out."
        )
    return _on_first_tasks(named, min(shared, asked.tasks or shared))


def _protocol(result: Result) -> dict[str, Any]:
    backbone, settings = result.data.get("backbone"), dict(result.settings)
    return {
        "queries": "transductive" if result.transductive else "inductive",
        "trained on": "+".join(result.trained_on)
        or ("unknown" if result.checkpoint["selection"] == GIVEN else "nothing"),
        "training tasks": f"{result.steps_trained:,} × {settings.get('batch_size', 0)}",
        "training shot": settings.get("shot"),
        "checkpoint": result.checkpoint["selection"],
        "input": f"features of {backbone['name']}" if backbone else result.data["origin"],
        "row shape": "×".join(map(str, result.data["row_shape"])),
        "method": result.method,
        "shuffle": result.shuffle,
        **{
            name: value
            for name, value in (settings | result.test_settings).items()
            if name not in (*RunSettings.bookkeeping, *_SAID_ABOVE)
        },
    }


def _on_first_tasks(named: Sequence[tuple[str, Result]], tasks: int) -> list[tuple[str, Result]]:
    cut = []
    for name, result in named:
        if len(result.per_task) > tasks:
            accuracy, ci95 = mean_and_ci95(per_task([result])[:tasks])
            result = replace(result, per_task=result.per_task[:tasks], tasks=tasks, accuracy=accuracy, ci95=ci95)
        cut.append((name, result))
    return cut


def by_seeds(named: Sequence[tuple[str, Result]]) -> dict[str, list[Result]]:
    """Groups the runs that differ in their seed alone. A group goes by its preset, or else by its first run."""
    groups: dict[str, list[Result]] = {}
    for name, result in named:
        for seeds in groups.values():
            is_alike = _protocol(seeds[0]) | {"seed": 0} == _protocol(result) | {"seed": 0}
            if is_alike and all(one.settings.get("seed") != result.settings.get("seed") for one in seeds):
                seeds.append(result)
                break
        else:
            groups[name] = [result]
    uses = Counter([*groups, *(seeds[0].preset for seeds in groups.values())])
    return {
        seeds[0].preset if len(seeds) > 1 and uses[seeds[0].preset] == 1 else name: seeds
        for name, seeds in groups.items()
    }


def _differences_of_methods(groups: dict[str, list[Result]]) -> list[dict[str, Any]]:
    differences = []
    for (first_name, first), (name, seeds) in combinations(groups.items(), 2):
        found = difference_over_seeds(seeds, first)
        pair = {"run": name, "minus": first_name, "marks": marks([*first, *seeds])}
        differences.append({**pair, "difference": found.value, "ci95": found.ci95})
    return differences


def compare_results(named: Sequence[tuple[str, Result]]) -> dict[str, Any]:
    """Compares results on the same tasks. Each difference is the later minus the earlier."""
    protocols = [_protocol(result) for _, result in named]
    groups = by_seeds(named) if len(by_seeds(named)) < len(named) else {}
    differences = []
    for (first_name, first), (name, result) in combinations(named, 2):
        difference, ci95 = paired_difference([result], [first])
        pair = {"run": name, "minus": first_name, "marks": marks([first, result])}
        differences.append({**pair, "difference": difference, "ci95": ci95})
    return {
        "format_version": 2,
        "tasks": min(result.tasks for _, result in named),
        **{name: getattr(named[0][1], name) for name in tasks_of(named[0][1])},
        "shape": named[0][1].shape_in_words,
        "runs": [
            {"run": name, "accuracy": result.accuracy, "ci95": result.ci95, "marks": marks([result])}
            | caveats_to_json(result.caveats)
            for name, result in named
        ],
        "differences": differences,
        "groups": [
            {"run": name, "seeds": len(seeds), "seed_deviation": seed_deviation(seeds), "marks": marks(seeds)}
            | dict(zip(("accuracy", "ci95"), mean_and_ci95(per_task(seeds)), strict=True))
            for name, seeds in groups.items()
            if len(seeds) > 1
        ],
        "group_differences": _differences_of_methods(groups),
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
        for pair in compared["group_differences"] or compared["differences"]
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
        grids.insert(1, Grid("", ["method", "seeds", "their mean", "deviation between seeds"], means))
    if differing := compared["protocol_differences"]:
        rows = [[topic, *map(str, values)] for topic, values in differing.items()]
        grids.append(Grid("", ["their protocols differ in", *runs], rows))
    title = "The same {tasks:,} {split} tasks, {shape}".format(**compared)
    notes = as_notes(((run["run"], run["caveats"]) for run in compared["runs"]), "All runs")
    intervals = "The 95% intervals are over tasks. They leave out how much runs vary by seed."
    if compared["group_differences"]:
        intervals = "The 95% interval of a difference is over tasks and seeds. The others are over tasks."
    return as_text(title, grids, [intervals, *notes])
