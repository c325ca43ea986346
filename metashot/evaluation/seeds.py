"""Figures over the results of several seeds, and their paired differences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metashot.evaluation.result import Result
from metashot.utils.statistics import critical_value, mean_and_ci95


def per_task(seeds: Sequence[Result]) -> np.ndarray:
    """Averages each task's score over runs that differ only in their seed."""
    tasks = min(len(result.per_task) for result in seeds)
    return np.mean([result.per_task[:tasks] for result in seeds], 0)


def paired_difference(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """Subtracts the second from the first on the tasks that they share, and returns the mean and its interval."""
    one, other = per_task(first), per_task(second)
    tasks = min(len(one), len(other))
    return mean_and_ci95(one[:tasks] - other[:tasks])


def seed_deviation(seeds: Sequence[Result]) -> float | None:
    return float(np.std([result.accuracy for result in seeds], ddof=1)) if len(seeds) > 1 else None


class Difference(NamedTuple):
    value: float
    ci95: float


def _interaction(seeds: Sequence[Result], tasks: int) -> float:
    """Estimates the variance that the interplay of seeds and tasks adds to the mean of all their scores."""
    scores = np.array([result.per_task[:tasks] for result in seeds])
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float(np.sum(residuals**2) / ((len(seeds) - 1) * (tasks - 1)) / scores.size)


def difference_over_seeds(first: Sequence[Result], second: Sequence[Result]) -> Difference:
    """Computes `paired_difference`, with an interval that also covers how each side's mean varies with the seed.

    Seeds and tasks are crossed random effects. Their variances add up, but each holds their interplay, which is taken
    out once. The seeds' part is Welch's interval.
    """
    from scipy.special import stdtrit  # it takes a moment to load

    difference, ci95 = paired_difference(first, second)
    tasks = min(len(result.per_task) for result in (*first, *second))
    several = [seeds for seeds in (first, second) if len(seeds) > 1]
    of_tasks = (ci95 / critical_value(tasks)) ** 2
    of_seeds = [np.var([np.mean(one.per_task[:tasks]) for one in seeds], ddof=1) / len(seeds) for seeds in several]
    if not any(of_seeds):
        return Difference(difference, ci95)
    of_tasks_alone = max(of_tasks - sum(_interaction(seeds, tasks) for seeds in several), 0)
    doubt = sum(own**2 / (len(seeds) - 1) for own, seeds in zip(of_seeds, several, strict=True))
    margin_of_seeds = stdtrit(sum(of_seeds) ** 2 / doubt, 0.975) * math.sqrt(sum(of_seeds))
    margin_of_tasks = critical_value(tasks) * math.sqrt(of_tasks_alone)
    return Difference(difference, max(ci95, math.hypot(margin_of_tasks, margin_of_seeds)))
