import numpy as np
import pytest
import tensorflow as tf

from metashot.data.labelled import LabelledSet
from metashot.methods.catalogue import build_learner
from metashot.presets.method_settings import RamlSettings
from tests.helpers import assert_close
from tests.methods.conftest import as_task

ROWS = np.random.default_rng(0).random((3, 5, 6)) * np.array([1, 2, 4])[:, None, None]
TRAIN = LabelledSet(ROWS.reshape(15, 6), ("a", "b", "c"), np.full(3, 5), np.arange(15), "made up")


def plain_logits(weights, x):
    gated = x * tf.sigmoid(x @ weights["aao/gate/kernel"] + weights["aao/gate/bias"])
    return gated @ weights["aao/classifier/kernel"] + weights["aao/classifier/bias"]


def plain_loss(weights, x, labels):
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, plain_logits(weights, x))) / 2


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "changes",
    [{}, {"feature_scale": "norm"}, {"feature_scale": "raw"}, {"learn_rates": False, "inner_steps": 3}],
)
def test_the_meta_gradient_equals_the_plain_forms(changes):
    settings = RamlSettings(way=3, shot=2, inner_rate=0.1, **changes)
    learner, task = build_learner(settings, (6,)), as_task(ROWS)
    learner.calibrate(TRAIN)
    rows = ROWS - ROWS.mean((0, 1)) if settings.feature_scale == "centred" else ROWS
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    scaled = as_task(rows if settings.feature_scale == "raw" else rows / norms * norms.mean())

    start = {variable.path: tf.constant(variable.numpy()) for variable in learner.trainable_variables}
    assert len(start) == (8 if settings.learn_rates else 4)
    with tf.GradientTape() as outer:
        outer.watch(start)
        weights = {name: value for name, value in start.items() if name.startswith("aao/")}
        for _ in range(settings.inner_steps):
            with tf.GradientTape() as inner:
                inner.watch(weights)
                loss = plain_loss(weights, scaled.support, scaled.support_labels)
            weights = {
                name: weights[name] - start.get("rates/" + name.replace("/", "."), 0.1) * gradient
                for name, gradient in inner.gradient(loss, weights).items()
            }
        loss = plain_loss(weights, scaled.query, scaled.query_labels)
    expected = outer.gradient(loss, list(start.values()))
    for ours, plain in zip(learner.update_task(task).gradients, expected, strict=True):
        assert_close(ours, plain, 1e-9)


@pytest.mark.usefixtures("float64")
def test_the_low_rank_step_equals_task_by_task_adaptation_with_dropout_on():
    learner = build_learner(RamlSettings(way=3, shot=2, inner_rate=0.1, dropout=0.2, l1=1e-3, l2=1e-2), (6,))
    for variable in learner.trainable_variables:
        variable.assign_add(np.random.default_rng(0).normal(0, 0.03, variable.shape))
    learner.calibrate(TRAIN)
    assert learner.has_low_rank_form
    tasks = [as_task(ROWS), as_task(ROWS[::-1] ** 2)._replace(key=tf.constant([1, 2], tf.uint32))]
    ours = learner.update(tf.nest.map_structure(lambda *parts: tf.stack(parts), *tasks))
    for actual, first, second in zip(*map(tf.nest.flatten, (ours, *map(learner.update_task, tasks))), strict=True):
        assert_close(actual, (first + second) / 2, 1e-9)
