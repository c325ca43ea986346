import numpy as np
import pytest

from metashot.data.catalogue import load_dataset
from metashot.data.episodes import EpisodeSource
from metashot.data.tasks import TaskShape
from metashot.heads.centroid import Centroid
from metashot.training.evaluator import Evaluator
from metashot.utils.statistics import mean_and_ci95


def test_the_interval():
    assert mean_and_ci95(np.array([40.0, 50, 60, 90])) == pytest.approx((60, 1.96 * np.sqrt(1400 / 3) / 2))


def test_centroid_scores_equal_a_task_by_task_computation(data_dir):
    splits = load_dataset("mini_features", data_dir).splits
    source = EpisodeSource([splits["test"]], TaskShape(4, 3, 5), 7, "test")

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    expected, mean = [], splits["train"].rows.mean(0)
    for task in source.batches(1, 45).as_numpy_iterator():
        centroids = unit(unit(task.support[0] - mean).reshape(4, 3, -1).mean(1))
        expected.append(100 * np.mean((unit(task.query[0] - mean) @ centroids.T).argmax(1) == task.query_labels[0]))
    centroid = Centroid()
    centroid.calibrate(splits["train"])
    assert list(Evaluator(centroid, source, 45)) == pytest.approx(expected)
    assert len(set(expected)) > 3
