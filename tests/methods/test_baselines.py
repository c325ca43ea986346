from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import metashot
from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.methods.catalogue import build_learner
from metashot.presets.catalogue import PRESETS
from metashot.presets.method_settings import AwgimPlusSettings, LogisticSettings
from metashot.updates.step import TrainingStep
from tests.helpers import TINY, assert_close

SUPPORT, QUERY = (np.random.default_rng(rows).random((1, rows, 12), np.float32) - 0.3 for rows in (9, 7))
LABELS = np.array([[2, 0, 1, 1, 2, 2, 0, 2, 2]])


def logits_of(learner):
    return learner.predict(learner.adapt(tf.constant(SUPPORT), tf.constant(LABELS), 3), tf.constant(QUERY))[0]


@pytest.mark.parametrize("penalty", [0.01, 10.0])
def test_logistic_regression_equals_scikit_learns(penalty):
    theirs = LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-9, class_weight="balanced")
    theirs.fit(normalize(SUPPORT[0]), LABELS[0])
    ours = logits_of(build_learner(LogisticSettings(first_penalty=penalty), (12,)))
    assert_close(ours, theirs.decision_function(normalize(QUERY[0])), 1e-3)


def test_a_centroid_run_scores_as_the_baseline_of_every_result(data_dir, tmp_path):
    run = metashot.train("centroid_mini_5shot", workdir=tmp_path / "run", data_dir=data_dir, settings=TINY)
    result = metashot.evaluate(run, tasks=30)
    assert (result["per_task"], result["short_run"]) == (result["baseline"]["per_task"], False)


@pytest.mark.parametrize(("memories", "kept"), [(2, [0, 3]), (6, [0, 1, 2, 3])])
def test_awgim_plus_equals_forming_its_weights(memories, kept):
    train = np.random.default_rng(0).random((20, 12), np.float32)
    learner = build_learner(AwgimPlusSettings(memories=memories), (12,))
    learner.calibrate(LabelledSet(train, tuple("abcd"), np.full(4, 5), np.arange(20), "train"))

    def directions(rows):
        return normalize(normalize(rows) - 0.75 * normalize(train).mean(0))

    means = directions(train).reshape(4, 5, 12).mean(1)[kept]
    support, query = (
        normalize(rows + 0.5 * softmax(10 * rows @ normalize(means).T, 1) @ means)
        for rows in (directions(SUPPORT[0]), directions(QUERY[0]))
    )
    classes = [support[LABELS[0] == label] for label in range(3)]
    plain = [
        [x @ (softmax(0.5 * rows @ x) @ rows) - np.square(rows.mean(0)).sum() / 2 for rows in classes] for x in query
    ]
    assert_close(logits_of(learner), 15 * np.array(plain), 1e-5)


def test_protonets_running_statistics_come_to_give_its_training_logits(glyph_task):
    settings = replace(PRESETS["protonet_mini_1shot"], way=3, filters=4, batch_size=1, learning_rate=0.0)
    learner, episodes = build_learner(settings, (28, 28, 1)), Episodes(*(part[None] for part in glyph_task))
    step = TrainingStep(learner, settings, (28, 28, 1))

    def loss_in_evaluation():
        return tf.nn.sparse_softmax_cross_entropy_with_logits(episodes.query_labels, learner.logits(episodes, 3))

    at_first = np.mean(loss_in_evaluation())
    in_training = [float(step.run(episodes)["loss/total"]) for _ in range(150)][-1]
    assert np.mean(loss_in_evaluation()) == pytest.approx(in_training, rel=1e-3) != at_first
