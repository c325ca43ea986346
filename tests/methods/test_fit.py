"""Keras's compile and fit, and scoring what they made."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot import DataError, UserError
from metashot.presets.catalogue import PRESETS
from tests.helpers import assert_close, latest, own_register, random_backbone

SHAPE = {"way": 3, "query": 2, "batch_size": 2}
SMALL = {**SHAPE, "validation_tasks": 4}
IMAGES = {"dataset": "glyphs", "image_size": 16, "filters": 4}
CASES = {
    "awgim": ("awgim_glyphs", {"hidden": 8, "heads": 2}),
    "aml": ("aml_glyphs", IMAGES),
    "raml": ("raml_glyphs", {"backbone": "backbone.npz"}),
    "leo": ("leo_mini_1shot", {"dataset": "glyphs_features", "latents": 4, "latent_steps": 1, "weight_steps": 1}),
    "protonet": ("protonet_mini_1shot", IMAGES),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_backbone().save(tmp_path / "backbone.npz")


def built(name, **changes):
    preset, settings = CASES[name]
    return metashot.build(preset, settings=SMALL | settings | changes)


def batches_for(model, split="train"):
    dataset = model.learner.settings.dataset
    size = {"image_size": 16} if dataset == "glyphs" else {}
    return metashot.episodes(dataset, split=split, **SHAPE, settings=size)


@pytest.mark.parametrize("name", ["awgim", "aml", "raml", pytest.param("protonet", marks=pytest.mark.thorough)])
def test_five_steps_give_the_weights_of_train_and_move_every_one(name):
    preset, settings = CASES[name]
    trained = latest(metashot.train(preset, steps=5, settings=SMALL | settings)).group("weights")
    model = built(name)
    first = [variable.numpy() for variable in model.trainable_variables]
    model.compile()
    model.fit(batches_for(model), steps_per_epoch=5, verbose=0)
    for path, variable in model.learner.variables.items():
        np.testing.assert_allclose(variable.numpy(), trained[path], rtol=0, atol=1e-6, err_msg=path)
    assert len(first) == len(model.learner.trainable_variables)
    assert not any(np.array_equal(old, new) for old, new in zip(first, model.trainable_variables, strict=True))


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("name", CASES)
def test_every_trainable_weight_gets_a_gradient(name):
    model = built(name)
    update = model.update(next(iter(batches_for(model))))
    for variable, gradient in zip(model.trainable_variables, update.gradients, strict=True):
        assert gradient.shape == variable.shape
        assert np.any(gradient), variable.path


@pytest.mark.usefixtures("eagerly")
def test_it_logs_every_term_validates_on_fixed_tasks_and_obeys_callbacks():
    model = built("awgim", validate_every=2)
    model.compile(optimizer="adam", metrics=["accuracy"])
    stand_still = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch else 0.01)
    callbacks = [stand_still, keras.callbacks.EarlyStopping("val_loss"), keras.callbacks.ModelCheckpoint("a.keras")]
    history = model.fit(
        batches_for(model), epochs=9, validation_data=batches_for(model, "val"), callbacks=callbacks, verbose=0
    ).history
    terms = {"query_ce": 1, "support_ce": 1, "support_reconstruction": 0.001, "query_reconstruction": 0.001}
    assert history["loss"][0] == pytest.approx(sum(weight * history[f"{t}_loss"][0] for t, weight in terms.items()))
    assert history["val_loss"] == [history["val_loss"][0]] * 2
    assert int(keras.saving.load_model("a.keras").optimizer.iterations) == 4
    scored = metashot.evaluate(model, split="val", tasks=4)
    assert 100 * history["val_accuracy"][-1] == pytest.approx(scored["accuracy"], abs=1e-3)


@pytest.mark.usefixtures("eagerly")
def test_the_presets_optimiser_goes_on_from_a_file_and_follows_its_learning_rate():
    model = built("awgim")
    batches = batches_for(model)
    model.compile()
    model.fit(batches, steps_per_epoch=2, verbose=0)
    model.save("half.keras")
    reloaded = metashot.load("half.keras")
    for one in (model, reloaded):
        one.fit(batches.skip(2), steps_per_epoch=1, verbose=0)
    np.testing.assert_equal(reloaded.get_weights(), model.get_weights())
    reloaded.optimizer.learning_rate = 0.0
    reloaded.fit(batches, steps_per_epoch=1, verbose=0)
    for ours, theirs in zip(reloaded.get_weights(), model.get_weights(), strict=True):
        assert_close(ours, theirs, 1e-5)  # the decay does not depend on the rate


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("name", ["awgim", "aml", "raml"])
def test_a_model_and_its_file_score_as_their_run_does_and_say_that_their_training_is_unknown(name):
    preset, settings = CASES[name]
    run = metashot.train(preset, steps=1, settings=SMALL | settings)
    model = metashot.load(run)
    model.save("mine.keras")
    expected = metashot.evaluate(run, tasks=4)
    for given in (model, "mine.keras"):
        result = metashot.evaluate(given, tasks=4)
        assert result["per_task"] == expected["per_task"]
        assert "what it was fitted on is unknown" in result["caveats"][-1]
        assert (result["caveat_kinds"][-1], result["short_run"], result["paper"]) == ("may_leak", False, None)
    assert metashot.compare(model, run, "mine.keras", tasks=4)["differences"][0]["difference"] == 0


@pytest.mark.usefixtures("eagerly")
def test_what_cannot_work_is_refused_with_its_reason():
    with pytest.raises(UserError, match="moves towards each task's weights"):
        metashot.build("reptile_mini_1shot", settings=IMAGES).compile()
    with pytest.raises(UserError, match="follows no gradient"):
        metashot.build("logistic_mini_1shot", settings={"dataset": "glyphs_features"}).compile()
    model = built("aml")
    with pytest.raises(UserError, match="the method's own"):
        model.compile(loss="mse")
    with pytest.raises(UserError, match="have 5 classes, and this model takes 3"):
        model.update(next(iter(metashot.episodes("glyphs"))))
    model.learner.model.classifier.trainable = False
    with pytest.raises(UserError, match="no layer can be frozen"):
        model.compile()
    with pytest.raises(UserError, match="give it as `backbone`"):
        metashot.evaluate(keras.Sequential())


@pytest.mark.usefixtures("eagerly")
def test_a_setting_that_acts_only_in_testing_can_change_there_and_is_recorded():
    run = metashot.train("aml_glyphs", steps=1, settings=SMALL | IMAGES)
    plain, longer = (metashot.evaluate(run, tasks=8, settings=given) for given in ({}, {"test_inner_steps": 4}))
    assert (plain["test_settings"], longer["test_settings"]) == ({}, {"test_inner_steps": 4})
    assert plain["per_task"] != longer["per_task"]
    assert plain["key"] != longer["key"]
    with pytest.raises(UserError, match="inner_steps cannot change"):
        metashot.evaluate(run, settings={"inner_steps": 4})


class FlatAwgim(metashot.AwgimNetwork):
    def query_logits(self, query, class_weights):
        return tf.reduce_sum(tf.abs(query[:, :, None] - class_weights), -1)


class NegativeLeo(metashot.LeoNetwork):
    def decode(self, codes, way, key):
        return -super().decode(codes, way, key)


class SignedAml(metashot.AmlNetwork):
    def mask(self, features):
        return 4 * super().mask(features) - 2


class AddingAao(metashot.AaoModule):
    def attend(self, features, mask):
        return features * features + mask


EDITS = {
    "awgim": (metashot.AwgimLearner, FlatAwgim),
    "leo": (metashot.LeoLearner, NegativeLeo),
    "aml": (metashot.AmlLearner, SignedAml),
    "raml": (metashot.RamlLearner, AddingAao),
}


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("name", EDITS)
def test_one_overridden_equation_changes_both_training_and_the_test(name):
    learner, network = EDITS[name]
    preset, settings = CASES[name]
    with own_register():
        metashot.register(type("Mine", (learner,), {"name": "mine", "network": network}), mine={"base": preset})
        assert PRESETS["mine"].learning_rate == PRESETS[preset].learning_rate
        models = [metashot.build(one, settings=SMALL | settings) for one in (preset, "mine")]
        np.testing.assert_equal(*(model.get_weights() for model in models))
        stock, edited = (model.update(next(iter(batches_for(model)))) for model in models)
        assert stock.metrics["loss"] != edited.metrics["loss"]
        assert not np.allclose(stock.gradients[0], edited.gradients[0])
        stock, edited = (metashot.evaluate(model, tasks=8) for model in models)
        assert stock["per_task"] != edited["per_task"]
        result = metashot.evaluate(metashot.train("mine", steps=1, settings=SMALL | settings), tasks=2)
        assert (result["short_run"], result["paper"]) == (True, None)


def test_a_network_that_the_backbone_would_pass_over_is_refused():
    with own_register():
        metashot.register(type("Mine", (metashot.RamlLearner,), {"name": "mine", "network": SignedAml}))
        with pytest.raises(UserError, match="is no AaoModule"):
            metashot.build("mine", settings={"dataset": "glyphs_features"})


@pytest.mark.parametrize(("shape", "dtype"), [((20, 20), np.uint8), ((20, 20, 1), np.int64), ((20, 20, 3), np.float32)])
def test_episodes_take_arrays_of_images(shape, dtype):
    images = np.random.default_rng(0).integers(256, size=(24, *shape)).astype(dtype)
    labels = np.array(list("abcd") * 6)
    batch = next(iter(metashot.episodes((images, labels), split="all", way=3, query=2)))
    rows = batch.query_rows[0].numpy()
    np.testing.assert_array_equal(np.squeeze(batch.query[0]), np.squeeze(images[rows]))
    assert labels[rows].tolist() == [batch.class_names[0, label].numpy().decode() for label in batch.query_labels[0]]
    for size, backbone in (({"image_size": 16}, None), ({}, "backbone.npz")):
        drawn = metashot.episodes((images, labels), split="all", way=3, query=2, settings=size, backbone=backbone)
        assert next(iter(drawn)).query.shape[2] == (8 if backbone else 16)


@pytest.mark.parametrize(
    ("images", "message"), [(np.full((8, 9, 9, 3), 0.5), "from 0 to 255"), (np.ones((8, 3, 9, 9), int), "last axis")]
)
def test_scaled_or_transposed_images_are_refused(images, message):
    with pytest.raises(DataError, match=message):
        metashot.episodes((images, [0, 1] * 4))
