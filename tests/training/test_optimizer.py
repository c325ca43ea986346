import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.execution.gpu_memory import group_size
from metashot.presets.method_settings import AwgimSettings
from metashot.updates import muon
from metashot.updates.optimizer import Optimizer
from tests.helpers import ToyLearner, assert_close


def optimise(gradients, **changes):
    settings = AwgimSettings(clip_value=0, clip_norm=0, **changes)
    learner = ToyLearner(settings, (3,))
    start = [variable.numpy() for variable in learner.trainable_variables]
    optimizer = Optimizer(learner.variables, settings)
    rates = [float(optimizer.apply(step)) for step in gradients]
    return start, learner.trainable_variables, rates


def test_without_decay_it_is_keras_adam():
    random = np.random.default_rng(0)
    gradients = [[tf.constant(random.normal(size=shape), tf.float32) for shape in ((3, 8), (8,))] for _ in range(5)]
    start, ours, _ = optimise(gradients, weight_decay=0, learning_rate=0.1)
    theirs, adam = [keras.Variable(value) for value in start], keras.optimizers.Adam(0.1, epsilon=1e-8)
    for step in gradients:
        adam.apply(step, theirs)
    for variable, expected in zip(ours, theirs, strict=True):
        assert_close(variable, expected, 1e-5)


def test_decay_ignores_the_learning_rate_and_its_staircase():
    start, ours, rates = optimise([[tf.zeros([3, 8]), tf.zeros([8])]] * 5, weight_decay=0.1, decay_every=2)
    assert rates == pytest.approx([2e-4, 2e-4, 4e-5, 4e-5, 8e-6])
    assert_close(ours[0], start[0] * 0.9**5, 1e-6)


def test_groups_divide_the_batch():
    assert [group_size(batch, 4) for batch in (64, 6, 7, 2)] == [4, 3, 1, 2]


def test_sgd_is_keras_sgd_with_momentum_and_the_cosine_ends_at_zero():
    gradients = [[tf.fill(shape, step + 1.0) for shape in ((3, 8), (8,))] for step in range(4)]
    start, ours, rates = optimise(gradients, optimizer="sgd", weight_decay=0, learning_rate=0.1)
    theirs, sgd = [keras.Variable(value) for value in start], keras.optimizers.SGD(0.1, momentum=0.9)
    for step in gradients:
        sgd.apply(step, theirs)
    assert_close(ours[0], theirs[0], 1e-5)
    rates = optimise(gradients, learning_rate=1, steps=3, anneal_steps=3)[2]
    assert rates == pytest.approx([1, 0.75, 0.25, 0], abs=1e-6)


@pytest.mark.parametrize("shape", [(40, 8), (8, 40), (16, 16)])
def test_muons_iterations_on_the_gram_matrix_equal_its_authors_on_the_matrix(shape):
    matrix = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 1e-3, shape[1])
    plain = matrix / np.linalg.norm(matrix)
    for _ in range(5):
        gram = plain @ plain.T
        plain = 3.4445 * plain + (-4.7750 * gram + 2.0315 * gram @ gram) @ plain
    assert_close(muon.orthogonalized(tf.constant(1e-6 * matrix, tf.float32)), plain, 1e-2)


def test_muon_moves_and_shrinks_only_convolutions_and_leaves_the_rest_to_adam():
    settings = AwgimSettings(optimizer="muon", learning_rate=0.1, weight_decay=0.5, decay_every=1, clip_norm=0)
    kernel, gain = keras.Variable(np.ones((3, 3, 4, 8), "f")), keras.Variable(np.ones(8, "f"))
    optimizer = Optimizer({"kernel": kernel, "gain": gain}, settings)
    for _ in range(2):
        optimizer.apply([tf.zeros_like(kernel), tf.zeros_like(gain)])
    assert_close(kernel, np.full(kernel.shape, (1 - 0.5) * (1 - 0.5 * settings.decay_factor)), 1e-6)
    assert (gain.numpy() == 1).all()

    kernel.assign(np.zeros(kernel.shape))
    rate = float(optimizer.apply([tf.random.stateless_normal(kernel.shape, [0, 0]), tf.ones_like(gain)]))
    assert np.sqrt(np.mean(kernel.numpy() ** 2)) == pytest.approx(0.2 * rate, rel=0.3)
    assert (gain.numpy() < 1).all()
