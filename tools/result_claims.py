"""Differences between the runs in results/, and the verdicts that follow from them."""

from collections.abc import Sequence
from dataclasses import replace

from scipy.stats import spearmanr

from metashot.evaluation.result import Result
from metashot.evaluation.seeds import difference_over_seeds, paired_difference
from metashot.experiments.tables import accuracy_of
from tools.result_files import seeds

_LEAST_SEEDS = 3


def _baseline(result: Result) -> Result:
    return replace(result, accuracy=result.baseline["accuracy"], per_task=result.baseline["per_task"])


def over_centroid(results: list[Result]) -> tuple[float, float]:
    return paired_difference(results, [_baseline(results[0])])


def difference(first: str, second: str) -> str:
    return "{:+.2f} ± {:.2f}".format(*difference_over_seeds(seeds(first), seeds(second)))


def paired(first: str, second: str) -> str:
    return "{:+.2f} ± {:.2f}".format(*paired_difference(seeds(first), seeds(second)))


def papers_figure(name: str) -> float:
    paper = seeds(name)[0].paper
    assert paper
    return float(paper["accuracy"])


def papers_gain(better: str, worse: str) -> float:
    return papers_figure(better) - papers_figure(worse)


def rank_correlation(names: Sequence[str]) -> float:
    """Gives Spearman's correlation of our figures with the paper's."""
    ours = [accuracy_of(seeds(name)).value for name in names]
    return float(spearmanr(ours, [papers_figure(name) for name in names]).statistic)


def _has_its_seeds(*names: str) -> bool:
    return all(len(seeds(name)) >= _LEAST_SEEDS for name in names)


def claim(better: str, worse: str | None = None) -> str:
    """Returns a verdict and its difference, as two cells. With no `worse`, it is against the nearest centroid."""
    if not _has_its_seeds(*filter(None, (better, worse))):
        return "not tested |"
    gain, ci95 = difference_over_seeds(seeds(better), seeds(worse) if worse else [_baseline(seeds(better)[0])])
    verdict = "undecided" if abs(gain) <= ci95 else "holds" if gain > 0 else "does not hold"
    return f"{verdict} | {gain:+.2f} ± {ci95:.2f}"
