from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from metashot.models.ops.pooling import max_pool_and_moments
from metashot.models.ops.purpose import Purpose, tuned_for
from tests.helpers import assert_close


def plain(x):
    return tf.nn.max_pool2d(x, 2, 2, "VALID"), *tf.nn.moments(x, [0, 1, 2])


def value_and_two_derivatives(function, x):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            outputs = function(x)
            loss = sum(tf.reduce_sum(tf.sin(output + index)) for index, output in enumerate(outputs))
        first = inner.gradient(loss, x)
        loss = tf.reduce_sum(tf.cos(first) * x)
    return *outputs, first, outer.gradient(loss, x)


@pytest.mark.parametrize("shape", [(3, 6, 4, 2), (2, 7, 5, 3)])
@pytest.mark.parametrize("levels", [2, 10**6], ids=["ties", "no ties"])
def test_it_equals_tensorflows_operations_to_second_order(shape, levels):
    x = tf.constant(np.random.default_rng(0).integers(levels, size=shape) / levels)
    ours, theirs = (value_and_two_derivatives(function, x) for function in (max_pool_and_moments, plain))
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected, 1e-10)


@pytest.mark.parametrize("padded", [False, True])
def test_the_form_for_testing_equals_that_for_training(padded):
    x, pool = tf.constant(np.random.default_rng(0).random((2, 7, 5, 3))), partial(max_pool_and_moments, padded=padded)
    with tuned_for(Purpose.TESTING):
        tested = value_and_two_derivatives(pool, x)
    for actual, expected in zip(tested, value_and_two_derivatives(pool, x), strict=True):
        assert_close(actual, expected, 1e-10)
