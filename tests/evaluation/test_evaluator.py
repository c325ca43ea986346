from dataclasses import replace

import keras
import numpy as np
import pytest

from metashot.data.catalogue import load_dataset
from metashot.data.episodes import EpisodeSource
from metashot.data.spec import DataSpec
from metashot.data.tasks import TaskShape
from metashot.heads.centroid import Centroid
from metashot.methods.catalogue import build_learner
from metashot.methods.episodic import OnBackbone
from metashot.presets.catalogue import PRESETS
from metashot.scoring.evaluator import Evaluator
from metashot.utils.statistics import mean_and_ci95
from tests.helpers import ROOT, assert_close


def test_the_interval_is_students_for_few_tasks_and_else_the_papers():
    few = np.array([40.0, 50, 60, 90])
    assert mean_and_ci95(few) == pytest.approx((60, 3.182446 * np.sqrt(1400 / 3) / 2))
    assert mean_and_ci95(np.tile(few, 9)) == pytest.approx((60, 1.96 * np.sqrt(9 * 1400 / 35) / 6))


def test_centroid_scores_equal_a_task_by_task_computation(data_dir):
    splits = load_dataset(DataSpec("mini_features", data_dir)).splits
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


def turned_glyphs(tasks):
    pool = replace(load_dataset(DataSpec("glyphs", ROOT, image_size=16)).splits["test"], quarter_turns=True)
    few = pool.subset(pool.spread(3) & (pool.labels < 4))
    source = EpisodeSource([few], TaskShape(3, 1, 2), 0, "test")
    return source, next(iter(source.batches(tasks, 1)))


@pytest.mark.usefixtures("eagerly")
def test_each_image_is_embedded_once_a_pass_and_gives_the_plain_logits(monkeypatch):
    learner = build_learner(replace(PRESETS["protonet_mini_1shot"], filters=4), (16, 16, 1))
    (source, episodes), embed, embedded = turned_glyphs(40), learner._embed, []
    monkeypatch.setattr(learner, "_embed", lambda images, *more: embedded.append(len(images)) or embed(images, *more))
    evaluator = Evaluator(learner, source, 40)
    for _ in range(2):
        embedded.clear()
        logits = np.concatenate([scores.logits for scores, _ in evaluator.batches()])
        assert 4 * 3 < sum(embedded) <= 4 * 3 * 4  # of 360, in four turns
        assert_close(logits, learner.logits(episodes, 3), 1e-4)
        learner.trainable_variables[0].assign_add(np.full((3, 3, 1, 4), 0.1))


@pytest.mark.usefixtures("eagerly")
def test_a_backbone_that_takes_batch_statistics_in_testing_is_still_found_out():
    images = keras.Input((16, 16, 1), dtype="uint8")
    rows = keras.layers.Flatten()(keras.ops.cast(images, "float32"))
    backbone = keras.Model(images, rows / (1 + keras.ops.std(rows, 0, keepdims=True)))
    assert Evaluator(OnBackbone(backbone, Centroid(), False), turned_glyphs(2)[0], 2).sees_other_queries()
