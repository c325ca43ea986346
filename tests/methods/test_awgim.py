from itertools import permutations

import numpy as np
import pytest
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.methods.catalogue import build_learner
from metashot.presets.method_settings import AwgimSettings
from tests.helpers import assert_close

RANDOM = np.random.default_rng(0)
SUPPORT, QUERY = (tf.constant(RANDOM.normal(size=(2, rows, 12)), tf.float32) for rows in (6, 7))
UNEVEN_LABELS = tf.constant([[2, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 2]])


def predict(support=SUPPORT, query=QUERY, **changes):
    learner = build_learner(AwgimSettings(hidden=16, **changes), (12,))
    return learner, learner.predict(learner.adapt(support, UNEVEN_LABELS, 3), query)


@pytest.mark.parametrize(
    ("encoding", "inductive"), [("attention", False), ("attention", True), ("mlp", False), ("support_only", False)]
)
def test_factored_inference_equals_generating_the_weights_with_uneven_shots(encoding, inductive):
    learner, factored = predict(encoding=encoding, inductive=inductive, normalize=False)
    plain = learner.model(SUPPORT, tf.one_hot(UNEVEN_LABELS, 3), QUERY, inductive=inductive).query_logits
    assert_close(factored, plain, 1e-5)


def test_inductive_equals_sending_each_query_alone_to_the_released_model():
    assert_close(predict(inductive=True)[1][:, 3:4], predict(query=QUERY[:, 3:4])[1], 1e-5)


def test_normalising_removes_the_features_scale():
    assert_close(predict(SUPPORT * 9, QUERY * 5)[1], predict()[1], 1e-5)
    assert not np.allclose(predict(normalize=False)[1], predict()[1], atol=1e-2)


@pytest.mark.parametrize(("shuffle", "axis"), [("between_classes", 0), ("in_class", 1)])
def test_a_shuffle_permutes_the_generated_weights_along_its_axis(shuffle, axis):
    learner, query = (
        build_learner(AwgimSettings(hidden=16, normalize=False), (12,)),
        tf.random.normal([2, 9, 12], seed=0),
    )
    episodes = Episodes(SUPPORT, UNEVEN_LABELS, query, None, tf.constant([[1, 2], [3, 4]], tf.uint32))
    context = learner.adapt(SUPPORT, UNEVEN_LABELS, 3)
    pairs = np.broadcast_arrays(context.codes[:, None], learner.model.encode_queries(context, query, False)[:, :, None])
    weights = learner.model.sample_weights(tf.concat(pairs, -1), 3, None).numpy().reshape(2, 3, 3, 3, 12)
    orders = []
    for task, logits in enumerate(learner.shuffled(shuffle).logits(episodes, 3)):
        for order in permutations(range(3)):
            plain = np.einsum("qnd,qd->qn", weights[task].take(order, axis).reshape(9, 3, 12), query[task])
            orders += [order] * np.allclose(logits, plain, atol=1e-4)
    assert len(orders) == len(set(orders)) == 2
