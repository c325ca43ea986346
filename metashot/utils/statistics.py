"""Means of scores, and their intervals."""

from typing import NamedTuple

import numpy as np

_FEW = 30


class Mean(NamedTuple):
    value: float
    ci95: float  # the half-width


def critical_value(count: int) -> float:
    """Gives the standard errors in half a 95% interval: the papers' 1.96, or for few scores Student's t."""
    if count >= _FEW:
        return 1.96
    from scipy.special import stdtrit  # it takes a moment to load

    return float(stdtrit(count - 1, 0.975))


def mean_and_ci95(per_task: np.ndarray) -> Mean:
    count = len(per_task)
    return Mean(float(per_task.mean()), float(critical_value(count) * per_task.std(ddof=1) / np.sqrt(count)))


def auroc(scores: np.ndarray, is_known: np.ndarray) -> float:
    """Says in percent how often a known query scores above an outlier. A tie counts half."""
    outliers = np.sort(scores[~is_known])
    below = np.searchsorted(outliers, scores[is_known], "left") + np.searchsorted(outliers, scores[is_known], "right")
    return float(50 * below.mean() / len(outliers))


def ci95_over_groups(scores: np.ndarray, members: np.ndarray, groups: int) -> float | None:
    """Returns the half-width of the mean's 95% interval, where the groups behind the scores are themselves a sample.

    Each score comes from the few distinct groups in its row of `members`, drawn at random from `groups`. To the
    variance over scores this adds the infinitesimal jackknife's over groups, less its own sampling noise (Wager, Hastie
    and Efron, 2014). None if the scores have nearly all groups in common, or too few to tell the groups apart.
    """
    from scipy.special import stdtrit  # it takes a moment to load

    count, drawn = members.shape
    if groups < drawn + 2 or count * drawn < 2 * groups:
        return None
    variance = scores.var(ddof=1)
    deviations = np.repeat(scores - scores.mean(), drawn)
    covariances = np.bincount(members.ravel(), deviations, groups) / count
    noise = drawn * (1 - drawn / groups) * variance / count
    of_groups = (groups - 1) / groups * (groups / (groups - drawn)) ** 2 * max(np.sum(covariances**2) - noise, 0)
    return float(stdtrit(groups - 1, 0.975) * np.sqrt(of_groups + variance / count))
