"""Reading result files, and saying in a few words what qualifies their figures."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metashot.errors import UserError
from metashot.evaluation.statistics import mean_and_ci95

FORMAT_VERSION = 1
Result = Mapping[str, Any]
# By how a caveat begins.
_MARKS = {
    "short run": "short run",
    "stand-in": "stand-in features",
    "leak": "leaking backbone",
    "whether the extractor saw": "may leak",
    "short pre-training": "short pre-training",
}
_NEEDED = {"preset", "per_task", "caveats", "settings", "data", "way", "shot", "query", "split", "seed"}


def read_result(path: Path) -> dict[str, Any]:
    try:
        result = json.loads(path.read_bytes())
        if result["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer metashot. Upgrade metashot to open it.")
        if missing := _NEEDED - result.keys():
            raise KeyError(min(missing))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a result file ({error!r}). Make one with `evaluate.py --json=FILE`.") from None
    return result


def reasons(result: Result) -> list[str]:
    """All that must be said of a figure; where the paper has one, each reason why the two cannot be compared."""
    return result["paper"]["reasons"] if result.get("paper") else result["caveats"]


def marks(results: Sequence[Result]) -> list[str]:
    """The caveats that stand beside a figure wherever it appears."""
    caveats = [caveat for result in results for caveat in result["caveats"]]
    return [mark for start, mark in _MARKS.items() if any(caveat.startswith(start) for caveat in caveats)]


def per_task(seeds: Sequence[Result]) -> np.ndarray:
    """Averaged over runs that differ only in their seed."""
    return np.mean([result["per_task"] for result in seeds], 0)


def paired_difference(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """On the tasks that both were scored on, which the caller knows to be the same."""
    one, other = per_task(first), per_task(second)
    tasks = min(len(one), len(other))
    return mean_and_ci95(one[:tasks] - other[:tasks])


def with_marks(figure: str, found: Sequence[str]) -> str:
    return f"{figure} ({', '.join(found)})" if found else figure
