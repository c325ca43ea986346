from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from metashot.methods.catalogue import build_learner
from metashot.presets.catalogue import PRESETS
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
