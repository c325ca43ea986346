from types import SimpleNamespace

import numpy as np
import pytest

from metashot.evaluation.seeds import difference_over_seeds

TASKS = 400
DRAWS = 1_000


def results(random, seeds, mean, deviation, of_tasks):
    """A method finds some tasks easier than others do, and each of its runs differs again on each task."""
    own = of_tasks + 3 * random.standard_normal(TASKS)
    scores = mean + own + deviation * random.standard_normal((seeds, 1)) + 4 * random.standard_normal((seeds, TASKS))
    return [SimpleNamespace(per_task=row) for row in scores]


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("deviations", [(0.1, 0.1), (0.5, 0.5), (2, 2), (1, 0.3), (0.5, None)])
def test_the_interval_of_a_difference_covers_the_truth_in_about_95_percent_of_draws(seeds, deviations):
    """None stands for a head, which has no seed."""
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(DRAWS):
        of_tasks = 10 * random.standard_normal(TASKS)
        first = results(random, seeds, 61, deviations[0], of_tasks)
        second = results(random, 1 if deviations[1] is None else seeds, 60, deviations[1] or 0, of_tasks)
        difference = difference_over_seeds(first, second)
        covered += abs(difference.value - 1) <= difference.ci95
    assert 94 <= 100 * covered / DRAWS <= 98.5
