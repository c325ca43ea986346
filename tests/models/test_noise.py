import math

import numpy as np
import pytest
import tensorflow as tf

from metashot.models.noise import dropout, fork, normal_like

ONES = tf.ones([4, 200, 640])
SAMPLING_ERROR = 4.5 / math.sqrt(200 * 640)
# Neighbouring keys and a stride of one are the hardest case for a counter hash.
KEYS = tf.constant([[0, 0], [2, 0], [4, 0], [2**32 - 1, 12345]], tf.uint32)


def test_dropout_keeps_its_share_and_the_mean():
    dropped = dropout(ONES, 0.3, KEYS).numpy()
    np.testing.assert_allclose(np.unique(dropped), [0, 1 / 0.7], rtol=1e-6)
    np.testing.assert_allclose(dropped.mean((1, 2)), 1, atol=SAMPLING_ERROR)
    assert dropout(ONES, 0.3, None) is ONES


def test_noise_is_standard_normal():
    noise = normal_like(ONES, KEYS).numpy()
    for point in (-3, -1, 0, 0.5, 2):
        assert (noise < point).mean() == pytest.approx((1 + math.erf(point / math.sqrt(2))) / 2, abs=0.002)
    assert (noise**4).mean() == pytest.approx(3, abs=0.06)


def test_tasks_streams_and_neighbours_are_uncorrelated():
    first, second = (normal_like(ONES, fork(KEYS, name)).numpy() for name in ("a", "b"))
    series = np.concatenate([first, second, np.roll(first, 1, 1), np.roll(first, 1, 2)]).reshape(16, -1)
    assert np.abs(np.corrcoef(series) - np.eye(16)).max() < SAMPLING_ERROR


def test_a_task_draws_the_same_alone_and_compiled():
    def draw(ones, keys):
        return dropout(ones, 0.3, fork(keys, "mask")) * normal_like(ones, keys)

    alone = tf.function(draw, jit_compile=True)(ONES[2:3], KEYS[2:3])
    np.testing.assert_allclose(alone, draw(ONES, KEYS)[2:3], rtol=1e-4, atol=1e-6)
