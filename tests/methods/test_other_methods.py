from dataclasses import replace
from itertools import combinations

import keras
import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.episodes import Episodes
from metashot.methods.catalogue import build_learner
from metashot.presets.catalogue import PRESETS
from metashot.utils.errors import UserError
from tests.helpers import assert_close, slopes


def learner_for(preset, shape=(28, 28, 1), **changes):
    return build_learner(replace(PRESETS[preset], way=3, shot=2, filters=3, **changes), shape)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("anil_mini_1shot", {"inner_steps": 2, "inner_rate": 0.1}),
        ("boil_mini_1shot", {}),
        ("metacurvature_mini_1shot", {}),
        ("r2d2_mini_1shot", {"train_way": 0, "first_scale": 10.0, "penalty": 0.1}),
        ("protomaml_mini_1shot", {"inner_steps": 1, "first_order": False}),
        ("frn_mini_1shot", {}),
    ],
)
def test_the_gradient_matches_finite_differences(preset, changes, glyph_task):
    learner, random = learner_for(preset, **changes), np.random.default_rng(0)
    for variable in learner.trainable_variables:
        variable.assign_add(random.normal(0, 0.03, variable.shape))
    update = tf.function(learner.update_task, autograph=False)
    for name, slope, difference in slopes(learner, update, glyph_task, random, 1e-8):
        assert slope == pytest.approx(difference, rel=1e-5, abs=2e-6), name


@pytest.mark.parametrize(("preset", "moves_head"), [("anil_mini_1shot", True), ("boil_mini_1shot", False)])
def test_anil_adapts_the_head_alone_and_boil_the_rest(preset, moves_head, glyph_task):
    learner = learner_for(preset, test_inner_steps=1)
    adapted = learner.adapt(glyph_task.support[None], glyph_task.support_labels[None], 3).weights
    for variable, weight in zip(learner.model.trainable_variables, adapted, strict=True):
        assert np.array_equal(variable, weight[0]) != (("classifier" in variable.path) == moves_head), variable.path


def test_meta_curvature_starts_as_maml_and_bends_each_axis_by_its_own_matrix(glyph_task):
    curved, maml = learner_for("metacurvature_mini_1shot"), learner_for("maml_mini_1shot", inner_steps=1)
    for ours, theirs in zip(*(one.update_task(glyph_task).gradients for one in (curved, maml)), strict=False):
        assert_close(ours, theirs, 1e-5)
    gradient, *matrices = (
        np.random.default_rng(n).normal(size=s) for n, s in enumerate([(3, 3, 2, 4), (2, 2), (4, 4), (9, 9)])
    )
    expected = np.einsum("ts,ji,sio,op->tjp", matrices[2], matrices[0], gradient.reshape(9, 2, 4), matrices[1])
    assert_close(curved.step(tf.constant(gradient), *matrices), 0.01 * expected.reshape(gradient.shape), 1e-6)


def test_proto_maml_starts_as_a_prototypical_network_at_any_way_and_then_adapts(glyph_task):
    support, labels, query = glyph_task.support[:3], glyph_task.support_labels[:3], glyph_task.query
    learner = learner_for("protomaml_mini_1shot", inner_rate=0.0, inner_steps=1)
    moments = learner.model.moments_of(support)
    features, of_queries = (learner.model(rows, moments=moments).logits.numpy() for rows in (support, query))
    distances = np.square(of_queries[:, None] - np.stack([features[:2].mean(0), features[2]])).sum(-1)
    first = learner.predict(learner.adapt(support[None], labels[None], 2), query[None])[0]
    assert_close(tf.nn.log_softmax(first), tf.nn.log_softmax(-distances), 1e-4)

    learner = learner_for("protomaml_mini_1shot", inner_rate=0.1, inner_steps=1)
    adapted = learner.adapt(support[None], labels[None], 2).weights
    before = learner.first_weights(support, labels, 2)
    assert all(not np.array_equal(adapted[index][0], before[index]) for index in (0, -2, -1))


def test_frn_rebuilds_each_query_from_each_class_with_uneven_shots():
    random, labels = np.random.default_rng(0), np.array([0, 1, 1, 2, 2, 2])
    support, query = (random.normal(size=(count, 3, 3, 4)).astype(np.float32) for count in (6, 5))
    learner = learner_for("frn_omniglot_5way_1shot").predictor
    for variable, value in ((learner.alpha, 0.3), (learner.beta, -0.2), (learner.gamma, 2.0)):
        variable.assign(value)
    pools, maps = [support[labels == label].reshape(-1, 4) for label in range(3)], query.reshape(5, 9, 4)
    errors = []
    for pool in pools:  # the paper's Eq. 8, where ours is Eq. 10
        ridge = len(pool) / 4 * np.exp(0.3) * np.eye(len(pool))
        rebuilt = np.exp(-0.2) * maps @ pool.T @ np.linalg.inv(pool @ pool.T + ridge) @ pool
        errors.append(np.square(rebuilt - maps).sum(-1).mean(-1))
    task = Episodes(*(tf.constant(part[None]) for part in (support, labels, query, np.zeros(5, np.int32))), None)
    assert_close(learner.logits(task, 3)[0], -2 * np.transpose(errors), 1e-4)
    overlap = sum(np.square(first @ second.T).sum() for first, second in combinations(pools, 2))
    assert_close(learner.measure(task)["loss/overlap"], overlap / np.square(support).sum() ** 2, 1e-4)


def test_frn_refuses_a_backbone_that_gives_vectors():
    with pytest.raises(UserError, match="needs feature maps"):
        learner_for("frn_mini_1shot", backbone="conv4")


def test_the_relation_module_equals_joining_each_pair():
    module = learner_for("relation_omniglot_5way_1shot").predictor.model
    classes, queries = (np.random.default_rng(n).random((n, 5, 5, 3), np.float32) for n in (3, 4))
    pairs = np.concatenate(np.broadcast_arrays(classes[None], queries[:, None]), -1).reshape(12, 5, 5, 6)
    x = module._block(tf.nn.conv2d(pairs, tf.concat([module.of_classes, module.of_queries], 2), 1, "SAME"), 0)
    x = module._block(tf.nn.conv2d(x, module.second, 1, "SAME"), 1)
    assert_close(module._compared(classes, queries), np.reshape(x, (12, -1)), 1e-4)


@pytest.mark.parametrize("preset", ["awgim_mini_1shot", "leo_mini_1shot", "aml_mini_1shot", "raml_mini_1shot"])
def test_the_networks_themselves_are_keras_models(preset, glyph_task, tmp_path):
    if preset == "aml_mini_1shot":
        model, inputs = learner_for(preset).model, [glyph_task.query]
    else:
        model, rows = learner_for(preset, (6,)).model, tf.random.stateless_normal([2, 3, 6], [0, 0])
        inputs = [rows[0]] if preset.startswith("raml") else [rows, tf.eye(3, batch_shape=[2]), rows**2]
    model.save(tmp_path / "model.keras")
    again = keras.models.load_model(tmp_path / "model.keras")
    ours, loaded, noisy = (
        tf.nest.flatten(out)[0] for out in (model(*inputs), again(*inputs), again(*inputs, training=True))
    )
    assert_close(loaded, ours, 1e-6)
    assert not np.allclose(noisy, ours)


def test_boil_is_not_trained_where_it_could_adapt_nothing(tmp_path):
    settings = {"dataset": "glyphs_features", "backbone": ""}
    with pytest.raises(UserError, match="boil adapts no weight"):
        metashot.train("boil_mini_1shot", workdir=tmp_path / "run", steps=1, settings=settings)
    assert not (tmp_path / "run").exists()
