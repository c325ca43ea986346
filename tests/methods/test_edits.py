"""What a user has changed is what gets trained, saved and scored."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot import UserError
from metashot.methods.aml import AmlLearner
from metashot.methods.awgim import AwgimLearner
from metashot.models.awgim import AwgimNetwork
from metashot.presets.method_settings import AwgimSettings, MetaSgdSettings
from tests.helpers import TINY, assert_close, own_register
from tests.methods.test_as_keras import FEATURES, IMAGES, one_task

pytestmark = pytest.mark.usefixtures("eagerly")
SETTINGS = AwgimSettings(way=3, hidden=4, heads=2)


def test_an_edit_to_awgim_is_scored_in_a_subclass_or_in_its_source(monkeypatch):
    def zeroed(self, codes, way, key):
        return tf.zeros([*codes.shape[:-1], self.features])

    class Blind(AwgimNetwork):
        sample_weights = zeroed

    class Edited(AwgimLearner):
        def __init__(self, settings, row_shape):
            super().__init__(settings, row_shape)
            self.model = Blind(row_shape[0], settings.hidden, settings.heads, settings.dropout)
            self.model.build((None, None, *row_shape))

    task, stock = one_task(FEATURES), AwgimLearner.create(SETTINGS, (6,), None)
    assert stock.has_shortcut
    assert np.any(stock.logits(task, 3))
    assert_close(stock.logits(task, 3), stock.training_logits(task._replace(key=None), 3), 1e-5)
    edited = Edited.create(SETTINGS, (6,), None)
    assert not np.any(edited.logits(task, 3))
    with pytest.raises(UserError, match="this run has a changed one"):
        edited.shuffled("in_class")
    monkeypatch.setattr(AwgimNetwork, "sample_weights", zeroed)
    assert not np.any(AwgimLearner.create(SETTINGS, (6,), None).logits(task, 3))


def test_an_edit_to_amls_inner_step_reaches_training_and_testing():
    class Still(AmlLearner):
        def inner_step(self, weights, rows, labels, key=None):
            return weights

    learner, task = Still(MetaSgdSettings(way=3, shot=2, filters=4), (16, 16, 1), None), one_task(IMAGES)
    unadapted = learner.run(learner.initial_weights(), task.query[0]).logits
    assert_close(learner.logits(task, 3)[0], unadapted, 1e-5)
    gradients = dict(zip(learner.variables, learner.update(task).gradients, strict=True))
    assert {np.any(gradient) for name, gradient in gradients.items() if name.startswith("rates/")} == {False}


class Helper:
    def __init__(self):
        self.kernel = keras.Variable(np.eye(12, dtype=np.float32), trainable=False)


def module():
    made = tf.Module()
    made.kernel = tf.Variable(tf.eye(12))
    return made


@pytest.mark.parametrize("holder", [Helper, module])
def test_a_variable_that_would_not_be_saved_is_refused(holder, data_dir, tmp_path):
    class Hiding(metashot.EpisodicLearner):
        name = "hiding"

        def __init__(self, settings, row_shape):
            super().__init__(settings, row_shape)
            self.scale, self.net = self.add_weight("scale", 1.0), holder()

        def adapt(self, support, labels, way):
            return tf.matmul(tf.one_hot(labels, way), support, transpose_a=True)

        def predict(self, adapted, query):
            return self.scale * tf.matmul(query @ tf.convert_to_tensor(self.net.kernel), adapted, transpose_b=True)

    with own_register():
        metashot.register(Hiding, hiding=TINY | {"dataset": "mini_features", "backbone": ""})
        with pytest.raises(UserError, match=r"neither trained nor saved: .* \(12, 12\)"):
            metashot.train("hiding", workdir=tmp_path / "run", data_dir=data_dir, steps=1)


@pytest.mark.parametrize("name", ["aml_omniglot_5way_1shot", "conv4_mini"])
def test_a_loaded_model_takes_floats_from_0_to_255_and_refuses_scaled_ones(name, tmp_path):
    metashot.load(f"trained://{name}").save(tmp_path / "model.keras")
    model = metashot.load(tmp_path / "model.keras")
    images = np.random.default_rng(0).integers(256, size=(1, 5, 84, 84, 3), dtype=np.uint8)

    def output(pixels):
        return model(pixels[0] if name == "conv4_mini" else (pixels, np.arange(5)[None], pixels))

    assert_close(output(np.float32(images)), output(images), 0)
    for scaled in (images / 255, images / 127.5 - 1, images - 120.0):
        with pytest.raises(UserError, match="takes pixels from 0 to 255"):
            output(np.float32(scaled))
