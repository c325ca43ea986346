"""Reading result files, and saying in a few words what qualifies their figures."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from metashot.data.labelled import PROVENANCE
from metashot.presets.catalogue import SETTINGS_CLASSES
from metashot.utils.errors import UserError
from metashot.utils.files import check_fields
from metashot.utils.statistics import mean_and_ci95

FORMAT_VERSION = 1
Result = Mapping[str, Any]
# By how a caveat begins.
_MARKS = {
    "short run": "short run",
    "stand-in": "stand-in features",
    "leak": "leaking backbone",
    "whether the extractor saw": "may leak",
    "whether the model saw": "may leak",
    "short pre-training": "short pre-training",
}
_NEEDED = {
    **dict.fromkeys(("way", "shot", "query", "seed", "tasks", "steps_trained"), int),
    **{"preset": str, "method": str, "split": str, "transductive": bool, "accuracy": float, "ci95": float},
    **{"per_task": [int | float], "caveats": [str], "trained_on": [str], "settings": dict, "data": PROVENANCE},
    **{"checkpoint": {"selection": str}, "training": {"environments": [{"hardware": str}], "validations": list}},
}


def read_result(path: Path) -> dict[str, Any]:
    try:
        result = json.loads(path.read_bytes())
        if result["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer metashot. Upgrade metashot to open it.")
        check_fields(result, _NEEDED, "it")
        if "backbone" in result["data"]:
            check_fields(result["data"]["backbone"], {"name": str, "image_size": int}, "its backbone")
        if len(result["per_task"]) < 2 or result["split"] not in result["data"]["splits"]:
            raise ValueError("it lacks its tasks' scores or their split")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is not a result file ({error}). Make one with `evaluate.py --json=FILE`.") from None
    return result


def settings_of(result: Result) -> dict[str, Any]:
    """With the defaults of those that its release did not have yet."""
    kind = SETTINGS_CLASSES.get(result["method"]) if result["steps_trained"] else None
    defaults = {setting.name: setting.default for setting in fields(kind)} if kind else {}
    return defaults | result["settings"]


def reasons(result: Result) -> list[str]:
    """All that must be said of a figure; where the paper has one, each reason why the two cannot be compared."""
    return result["paper"]["reasons"] if result.get("paper") else result["caveats"]


def marks(results: Sequence[Result]) -> list[str]:
    """The caveats that stand beside a figure wherever it appears."""
    caveats = [caveat for result in results for caveat in result["caveats"]]
    return list({mark: 0 for start, mark in _MARKS.items() if any(caveat.startswith(start) for caveat in caveats)})


def per_task(seeds: Sequence[Result]) -> np.ndarray:
    """Averaged over runs that differ only in their seed."""
    tasks = min(len(result["per_task"]) for result in seeds)
    return np.mean([result["per_task"][:tasks] for result in seeds], 0)


def paired_difference(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """On the tasks that both were scored on, which the caller knows to be the same."""
    one, other = per_task(first), per_task(second)
    tasks = min(len(one), len(other))
    return mean_and_ci95(one[:tasks] - other[:tasks])


def seed_deviation(seeds: Sequence[Result]) -> float | None:
    return float(np.std([result["accuracy"] for result in seeds], ddof=1)) if len(seeds) > 1 else None


def difference_over_seeds(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """`paired_difference`, with an interval that also covers how each side's mean varies with the seed."""
    from scipy.stats import t as student  # it takes a second to load

    difference, ci95 = paired_difference(first, second)
    several = [seeds for seeds in (first, second) if len(seeds) > 1]
    margins = [
        student.ppf(0.975, len(seeds) - 1) * (seed_deviation(seeds) or 0) / len(seeds) ** 0.5 for seeds in several
    ]
    return difference, math.hypot(ci95, *margins)


def with_marks(figure: str, found: Sequence[str]) -> str:
    return f"{figure} ({', '.join(found)})" if found else figure
