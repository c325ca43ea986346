import numpy as np


def mean_and_ci95(per_task: np.ndarray) -> tuple[float, float]:
    """The mean, and the half-width of its 95% interval by the normal approximation that the papers use."""
    return float(per_task.mean()), float(1.96 * per_task.std(ddof=1) / np.sqrt(len(per_task)))


def auroc(scores: np.ndarray, is_known: np.ndarray) -> float:
    """In percent: how often a known query scores above an outlier. A tie counts half."""
    outliers = np.sort(scores[~is_known])
    below = np.searchsorted(outliers, scores[is_known], "left") + np.searchsorted(outliers, scores[is_known], "right")
    return float(50 * below.mean() / len(outliers))
