"""Figures over the results of several seeds, and their paired differences."""

import math
from collections.abc import Sequence

import numpy as np

from metashot.evaluation.result import Result
from metashot.utils.statistics import mean_and_ci95


def per_task(seeds: Sequence[Result]) -> np.ndarray:
    """Averaged over runs that differ only in their seed."""
    tasks = min(len(result.per_task) for result in seeds)
    return np.mean([result.per_task[:tasks] for result in seeds], 0)


def paired_difference(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """On the tasks that both were scored on, which the caller knows to be the same."""
    one, other = per_task(first), per_task(second)
    tasks = min(len(one), len(other))
    return mean_and_ci95(one[:tasks] - other[:tasks])


def seed_deviation(seeds: Sequence[Result]) -> float | None:
    return float(np.std([result.accuracy for result in seeds], ddof=1)) if len(seeds) > 1 else None


def difference_over_seeds(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """`paired_difference`, with an interval that also covers how each side's mean varies with the seed."""
    from scipy.stats import t as student  # it takes a second to load

    difference, ci95 = paired_difference(first, second)
    several = [seeds for seeds in (first, second) if len(seeds) > 1]
    margins = [
        student.ppf(0.975, len(seeds) - 1) * (seed_deviation(seeds) or 0) / len(seeds) ** 0.5 for seeds in several
    ]
    return difference, math.hypot(ci95, *margins)
