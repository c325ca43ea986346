import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.methods.catalogue import build_learner
from metashot.methods.reptile import mini_batches
from metashot.presets.method_settings import ReptileSettings
from metashot.updates.optimizer import build_optimizer
from metashot.updates.step import TrainingStep
from tests import plain
from tests.helpers import assert_close

SETTINGS = ReptileSettings(way=3, filters=4, neck="gate", inner_steps=2, inner_batch=4, inner_rate=0.01)


def test_mini_batches_use_every_row_before_any_twice():
    passes = mini_batches(6, 4, 6, tf.constant([1, 2], tf.uint32)).numpy().reshape(4, 6)
    assert (np.sort(passes) == np.arange(6)).all()
    assert len(np.unique(passes, axis=0)) > 1


@pytest.mark.usefixtures("float64")
def test_it_equals_plain_adam_whose_state_goes_on_from_task_to_task(glyph_task):
    learner, random = build_learner(SETTINGS, (28, 28, 1)), np.random.default_rng(0)
    for variable in learner.trainable_variables:
        if variable.name == "gain":  # negative ones too, which pooling before normalising must handle
            variable.assign(random.permutation([-1.2, -0.5, 0.7, 1.0]))
    start = [variable.numpy() for variable in learner.trainable_variables]
    tasks = [glyph_task, glyph_task._replace(key=glyph_task.key + 2)]

    weights = {variable.path: keras.Variable(variable.numpy()) for variable in learner.trainable_variables}
    adam, differences = keras.optimizers.Adam(0.01, beta_1=0.0, epsilon=1e-8), []
    for task in tasks:
        for variable, value in zip(weights.values(), start, strict=True):
            variable.assign(value)
        for rows in mini_batches(6, 4, 2, task.key):
            with tf.GradientTape() as tape:
                logits = plain.network({name: v.value for name, v in weights.items()}, tf.gather(task.support, rows))
                labels = tf.gather(task.support_labels, rows)
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            adam.apply(tape.gradient(loss, list(weights.values())), list(weights.values()))
        differences.append([value - variable.numpy() for value, variable in zip(start, weights.values(), strict=True)])

    batch = tf.nest.map_structure(lambda *parts: tf.stack(parts), *tasks)
    ours = tf.function(TrainingStep(learner, SETTINGS, (28, 28, 1)).mean_update)(batch).gradients
    for actual, first, second in zip(ours, *differences, strict=True):
        assert_close(actual, (first + second) / 2, 1e-4)


def test_the_outer_step_falls_linearly_to_zero():
    settings = ReptileSettings(filters=2, steps=4, anneal_steps=4)
    learner = build_learner(settings, (16, 16, 1))
    optimizer, ones = build_optimizer(learner, settings), list(map(tf.ones_like, learner.trainable_variables))
    assert [float(optimizer.apply(ones)) for _ in range(4)] == [1, 0.75, 0.5, 0.25]
    np.testing.assert_allclose(learner.model.classifier.bias, -2.5)
