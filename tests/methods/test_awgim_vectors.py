"""AWGIM against numbers from its authors' code."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.methods.catalogue import build_learner
from metashot.presets.method_settings import AwgimSettings
from metashot.updates.step import TrainingStep
from tests.helpers import VECTORS, assert_close

TERMS = ["loss/query_ce", "loss/support_ce", "loss/support_reconstruction", "loss/query_reconstruction"]


def their_name(variable):
    name = variable.path.removeprefix("awgim/").replace("_encoder/kernel0", "_encoder")
    for ours, theirs in [("feed_forward/", "ff_"), ("kernel0", "hidden"), ("kernel1", "out"), ("/", ".")]:
        name = name.replace(ours, theirs)
    return name.replace("norm1.", "norm1_").replace("norm2.", "norm2_")


@pytest.fixture(params=["awgim_5way_1shot", "awgim_3way_2shot"])
def vectors(request):
    return dict(np.load(VECTORS / f"{request.param}.npz"))


def load(vectors):
    """Their model, and their batch with no key: no dropout, and W = μ."""
    tasks, way, shot, width = vectors["support"].shape
    learner = build_learner(AwgimSettings(way=way, shot=shot, hidden=16, normalize=False), (width,))
    assert {f"weights/{their_name(v)}" for v in learner.trainable_variables} == {
        name for name in vectors if name.startswith("weights/")
    }
    for variable in learner.trainable_variables:
        variable.assign(vectors[f"weights/{their_name(variable)}"])

    def flat(rows):
        labels = np.tile(np.repeat(np.arange(way, dtype=np.int32), rows.shape[2]), (tasks, 1))
        return tf.constant(rows.reshape(tasks, -1, width)), tf.constant(labels)

    return learner, Episodes(*flat(vectors["support"]), *flat(vectors["query"]), None)


def test_logits_plain_and_factored(vectors):
    learner, episodes = load(vectors)
    way = learner.settings.way
    plain = learner.model(episodes.support, tf.one_hot(episodes.support_labels, way), episodes.query).query_logits
    factored = learner.predict(learner.adapt(episodes.support, episodes.support_labels, way), episodes.query)
    for logits in (plain, factored):
        assert_close(tf.reshape(logits, vectors["logits"].shape), vectors["logits"], 1e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_loss_terms_and_gradients(vectors, compiled):
    learner, episodes = load(vectors)
    gradients, metrics, _ = (tf.function(learner.update, jit_compile=True) if compiled else learner.update)(episodes)
    np.testing.assert_allclose([metrics[term] for term in TERMS], vectors["loss_terms"], rtol=1e-5)
    assert_close(metrics["loss/total"], vectors["loss"], 1e-5)
    for gradient, variable in zip(gradients, learner.trainable_variables, strict=True):
        assert_close(gradient, vectors[f"gradients/{their_name(variable)}"], 1e-5, variable.path)


def test_weights_after_four_steps(vectors):
    learner, episodes = load(vectors)
    settings = replace(learner.settings, learning_rate=1e-3, decay_every=2, weight_decay=1e-3, tasks_per_group=1)
    update, learner.jit_compile = learner.update, False  # the test above compiles it
    learner.update = lambda episodes: update(episodes._replace(key=None))
    step = TrainingStep(learner, settings, (learner.model.features,))
    for _ in range(4):
        step.run(episodes._replace(key=tf.zeros([2, 2], tf.uint32)))
    for variable in learner.trainable_variables:
        assert_close(variable, vectors[f"after_4_steps/{their_name(variable)}"], 5e-5, variable.path)


def test_dropout_and_noise_enter_where_theirs_do(vectors):
    learner, episodes = load(vectors)
    draws = their_draws = 6000
    keys = np.random.default_rng(0).integers(2**32, size=(draws, 2, 2), dtype=np.uint32)

    def terms(key):
        metrics = learner.measure(episodes._replace(key=key))
        return tf.stack([metrics[term] for term in TERMS])

    ours = tf.function(lambda keys: tf.map_fn(terms, keys, fn_output_signature=tf.float32), jit_compile=True)(keys)
    mean, deviation = np.mean(ours, 0), np.std(ours, 0)
    their_deviation = vectors["training_loss_terms_std"]
    standard_error = their_deviation * np.sqrt(1 / draws + 1 / their_draws)
    np.testing.assert_array_less(np.abs(mean - vectors["training_loss_terms_mean"]) / standard_error, 3.5)
    assert deviation[1] == pytest.approx(their_deviation[1], rel=0.1)
