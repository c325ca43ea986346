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


def _interaction(scores: np.ndarray) -> float:
    """Estimates the variance that the interplay of seeds and tasks adds to the mean of scores [seeds, tasks]."""
    seeds, tasks = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float(np.sum(residuals**2) / ((seeds - 1) * (tasks - 1)) / scores.size)


def _by_run(seeds: Sequence[Result]) -> list[Result]:
    return sorted(seeds, key=lambda result: result.training.get("seconds", 0))


def _independent_scores(first: Sequence[Result], second: Sequence[Result]) -> list[np.ndarray]:
    """Gives the scores [seeds, tasks] of each side; or, if both sides score the same runs, each run's differences.

    A run is known by the record of its training, which has its exact duration.
    """
    tasks = min(len(result.per_task) for result in (*first, *second))
    sides = _by_run(first), _by_run(second)
    one, other = (np.array([result.per_task[:tasks] for result in side]) for side in sides)
    own, theirs = ([result.training for result in side] for side in sides)
    return [one - other] if own == theirs and all(run.get("seconds") for run in own) else [one, other]


def difference_over_seeds(first: Sequence[Result], second: Sequence[Result]) -> Difference:
    """Computes `paired_difference`, with an interval that also covers how it varies with the seed.

    Seeds and tasks are crossed random effects. Their variances add up, but each holds their interplay, which is taken
    out once. The seeds' part is Welch's interval.
    """
    from scipy.special import stdtrit  # it takes a moment to load

    difference, ci95 = paired_difference(first, second)
    several = [scores for scores in _independent_scores(first, second) if len(scores) > 1]
    of_seeds = [np.var(scores.mean(1), ddof=1) / len(scores) for scores in several]
    if not any(of_seeds):
        return Difference(difference, ci95)
    errors = critical_value(several[0].shape[1])
    of_tasks_alone = max((ci95 / errors) ** 2 - sum(_interaction(scores) for scores in several), 0)
    doubt = sum(own**2 / (len(scores) - 1) for own, scores in zip(of_seeds, several, strict=True))
    margin_of_seeds = stdtrit(sum(of_seeds) ** 2 / doubt, 0.975) * math.sqrt(sum(of_seeds))
    return Difference(difference, max(ci95, math.hypot(errors * math.sqrt(of_tasks_alone), margin_of_seeds)))
