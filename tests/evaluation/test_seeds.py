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
    return [SimpleNamespace(per_task=row, training={"seconds": random.random()}) for row in scores]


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


@pytest.mark.parametrize("tasks", [10, TASKS])
@pytest.mark.parametrize("deviation_of_effect", [0, 0.3])
def test_two_scorings_of_the_same_runs_are_paired_by_run_however_much_the_runs_differ(tasks, deviation_of_effect):
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(DRAWS):
        plain = results(random, 3, 61, 2, 10 * random.standard_normal(TASKS))
        of_runs, of_tasks = deviation_of_effect * random.standard_normal((3, 1)), random.standard_normal(tasks)
        effects = 1 + of_runs + of_tasks + random.standard_normal((3, tasks))
        shuffled = [
            SimpleNamespace(per_task=run.per_task[:tasks] - effect, training=dict(run.training))
            for run, effect in zip(plain, effects, strict=True)
        ]
        difference = difference_over_seeds(plain, shuffled[::-1])
        covered += abs(difference.value - 1) <= difference.ci95
    assert 94 <= 100 * covered / DRAWS <= 99.5
