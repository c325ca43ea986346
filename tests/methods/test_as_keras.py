"""A learner behaves as a Keras model does, and an edit to a paper's model reaches its training."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.labelled import LabelledSet
from metashot.methods.aml import AmlLearner
from metashot.methods.catalogue import build_learner
from metashot.methods.maml import Maml
from metashot.methods.raml import RamlLearner
from metashot.models.aml import AmlNetwork, ChannelAttention
from metashot.models.raml import AaoModule
from metashot.presets.catalogue import PRESETS
from metashot.presets.method_settings import MamlSettings, MetaSgdSettings, RamlSettings
from metashot.runs.checkpoint import Checkpoint
from metashot.utils.files import read_archive, write_archive
from tests.helpers import TINY, assert_close, assert_same_run, latest, own_register, users_model
from tests.methods.conftest import as_task

pytestmark = pytest.mark.usefixtures("eagerly")
KERNEL = "weights/held/net.layers.1.kernel"
RANDOM = np.random.default_rng(0)
FEATURES, IMAGES = RANDOM.random((3, 5, 6), np.float32), RANDOM.integers(256, size=(3, 5, 16, 16, 1), dtype=np.uint8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HolderSettings(metashot.EpisodicSettings):
    dropout: float = 0.5
    l2: float = 0.1


class Holder(metashot.EpisodicLearner):
    name = "holder"
    settings_class = HolderSettings

    def __init__(self, settings, row_shape):
        dense = keras.layers.Dense(8, kernel_regularizer=keras.regularizers.L2(settings.l2))
        self.net = keras.Sequential([keras.layers.Dropout(settings.dropout), dense])
        self.scale = tf.Variable(1.0)

    def adapt(self, support, labels, way):
        return tf.matmul(tf.one_hot(labels, way), self.net(support), transpose_a=True)

    def predict(self, adapted, query):
        return self.scale * tf.matmul(self.net(query), adapted, transpose_b=True)


@pytest.fixture
def train(tmp_path, data_dir):
    def run(name, steps=2, **changes):
        return metashot.train("holder", workdir=tmp_path / name, data_dir=data_dir, steps=steps, settings=changes)

    with own_register():
        on_features = {"dataset": "mini_features", "backbone": "", "validate_every": 1, "validation_tasks": 2}
        metashot.register(Holder, holder=TINY | on_features)
        yield run


def one_task(rows):
    return tf.nest.map_structure(lambda x: x[None], as_task(rows))


def test_a_held_layer_is_trained_and_its_dropout_and_regulariser_count(train):
    first = build_learner(PRESETS["holder"], (12,)).net.layers[1].kernel.numpy()
    plain, *changed = (
        latest(train(name, **changes)).arrays
        for name, changes in {"plain": {}, "dropout": {"dropout": 0.1}, "l2": {"l2": 100.0}}.items()
    )
    for other in (first, *(arrays[KERNEL] for arrays in changed)):
        assert np.abs(plain[KERNEL] - other).max() > 1e-4
    assert plain["weights/held/scale"] != 1


def test_its_dropout_resumes_exactly_and_acts_only_in_training_and_the_summary_lists_it(train, capsys, tmp_path):
    run = metashot.train(workdir=train("broken", steps=1), steps=2)
    assert_same_run(run, train("whole"))
    model, task = metashot.load(run), one_task(RANDOM.random((3, 5, 12), np.float32))
    inputs = task.support, task.support_labels, task.query
    assert_close(model(inputs), model(inputs), 0)
    assert np.abs(model(inputs, training=True) - model(inputs)).max() > 1e-3
    assert float(sum(model.losses)) == pytest.approx(0.1 * np.square(latest(run).arrays[KERNEL]).sum(), rel=0.05)
    model.summary()
    assert "(Dense)" in capsys.readouterr().out
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs), 0)


def test_a_run_that_never_stored_its_held_layer_opens_with_that_layer_as_it_began(train):
    path = train("run", steps=1) / "checkpoints/latest.npz"
    record, arrays = read_archive(path)
    write_archive(path, record | {"format_version": 1}, {"optimizer/step": arrays["optimizer/step"]})
    learner = build_learner(PRESETS["holder"], (12,))
    first = learner.net.layers[1].kernel.numpy()
    Checkpoint.load(path).restore("weights", learner.variables)
    assert_close(learner.net.layers[1].kernel, first, 0)


def test_weights_go_by_their_attributes_and_not_by_their_order():
    def made_in_order(*attributes):
        learner = object.__new__(Holder)
        for attribute in attributes:
            setattr(learner, attribute, keras.layers.Dense(2))
            getattr(learner, attribute).build((None, 2))
        return learner

    for learner in (made_in_order("keys", "values"), made_in_order("values", "keys")):
        assert learner.variables["held/keys.kernel"] is learner.keys.kernel


def test_a_gradient_learner_has_its_backbones_dropout_in_training_and_only_its_batch_statistics_in_testing():
    def learner_with(rate):
        model = users_model()
        model.layers[-1].rate, model.is_new = rate, True
        settings = MamlSettings(way=3, shot=2, backbone="mine", inner_steps=1, test_inner_steps=1)
        return Maml(settings, (16, 16, 1), lambda: model)

    task, (little, much) = one_task(IMAGES.astype(np.float32)), map(learner_with, (0.01, 0.9))
    assert much.transductive
    assert_close(much.logits(task, 3), little.logits(task, 3), 1e-6)
    first, again, other = (float(one.update(task).metrics["loss/total"]) for one in (much, much, little))
    assert first == again != other


def assert_training_differs(stock, edited, task):
    for variable, source in zip(edited.trainable_variables, stock.trainable_variables, strict=True):
        variable.assign(source)
    ours, theirs = (learner.update(task).gradients[0] for learner in (edited, stock))
    assert np.abs(ours - theirs).max() > 0.01 * np.abs(theirs).max()


def test_an_edit_to_amls_gate_changes_its_training():
    class Inverted(ChannelAttention):
        def call(self, features):
            return 1 - super().call(features)

    class EditedNetwork(AmlNetwork):
        attention_class = Inverted

    class Edited(AmlLearner):
        conv4_network = EditedNetwork

    made = MetaSgdSettings(way=3, shot=2, filters=4, neck="gate"), (16, 16, 1), None
    assert_training_differs(AmlLearner(*made), Edited(*made), one_task(IMAGES))


def test_an_edit_to_the_aao_module_changes_its_training_in_a_subclass_or_in_its_source(monkeypatch):
    class EditedModule(AaoModule):
        def mask(self, features):
            return tf.tanh(self.attention(features))

    class Edited(RamlLearner):
        output_module = EditedModule

    def calibrated(kind):
        learner = kind(RamlSettings(way=3, shot=2), (6,), None)
        learner.calibrate(LabelledSet(FEATURES[0], ("a",), np.array([5]), np.arange(5), "made up"))
        return learner

    stock = calibrated(RamlLearner)
    assert stock.has_low_rank_form
    assert_training_differs(stock, calibrated(Edited), one_task(FEATURES))
    monkeypatch.setattr(AaoModule, "mask", EditedModule.mask)
    assert_training_differs(stock, calibrated(RamlLearner), one_task(FEATURES))
