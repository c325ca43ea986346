import numpy as np
import pytest
import tensorflow as tf

from metashot.models.ops import first_block
from metashot.models.ops.purpose import Purpose, predicting, tuned_for
from tests.helpers import assert_close


def plain(x, kernel):
    whole = tf.nn.conv2d(x, kernel, 1, "SAME")
    return tf.nn.max_pool2d(whole, 2, 2, "VALID"), *tf.nn.moments(whole, [0, 1, 2])


def values_and_gradient(function, x, kernel):
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        outputs = function(x, kernel)
        loss = sum(tf.reduce_sum(tf.sin(output)) for output in outputs)
    return *outputs, tape.gradient(loss, kernel)


@pytest.mark.parametrize("channels", [1, 3])
def test_it_equals_tensorflows_operations(channels):
    random = np.random.default_rng(0)
    x = tf.constant(random.random((3, 6, 10, channels), np.float32))
    kernel = tf.constant(random.standard_normal((3, 3, channels, 5), np.float32))
    ours, theirs = (values_and_gradient(form, x, kernel) for form in (first_block.convolve_pool_and_moments, plain))
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected, 1e-5)


@pytest.mark.skipif(bool(tf.config.get_visible_devices("GPU")), reason="a GPU takes the plain form")
@pytest.mark.parametrize(
    ("purpose", "side", "is_taken"),
    [(Purpose.TESTING, 28, True), (Purpose.TESTING, 29, False), (Purpose.TRAINING, 28, False), (None, 28, False)],
)
def test_only_a_tests_queries_of_even_size_take_it(purpose, side, is_taken):
    shape = tf.TensorShape([75, side, side, 1])
    with tuned_for(purpose):
        assert not first_block.is_faster(shape, 64)
        with predicting():
            assert first_block.is_faster(shape, 64) == is_taken
