import numpy as np
import pytest
import tensorflow as tf

from metashot.configs.settings import AwgimSettings
from metashot.learners.registry import build_learner
from tests.helpers import assert_close

RANDOM = np.random.default_rng(0)
SUPPORT, QUERY = (tf.constant(RANDOM.normal(size=(2, rows, 12)), tf.float32) for rows in (6, 7))
UNEVEN_LABELS = tf.constant([[2, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 2]])


def predict(support=SUPPORT, query=QUERY, **changes):
    learner = build_learner(AwgimSettings(hidden=16, **changes), (12,))
    return learner, learner.predict(learner.adapt(support, UNEVEN_LABELS, 3), query)


@pytest.mark.parametrize("inductive", [False, True])
def test_factored_inference_equals_generating_the_weights_with_uneven_shots(inductive):
    learner, factored = predict(inductive=inductive, normalize=False)
    plain = learner.model(SUPPORT, tf.one_hot(UNEVEN_LABELS, 3), QUERY, inductive=inductive).query_logits
    assert_close(factored, plain, 1e-5)


def test_inductive_equals_sending_each_query_alone_to_the_released_model():
    assert_close(predict(inductive=True)[1][:, 3:4], predict(query=QUERY[:, 3:4])[1], 1e-5)


def test_normalising_removes_the_features_scale():
    assert_close(predict(SUPPORT * 9, QUERY * 5)[1], predict()[1], 1e-5)
    assert not np.allclose(predict(normalize=False)[1], predict()[1], atol=1e-2)
