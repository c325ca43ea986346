"""From pixels to a score: pre-training, embedding and RAML, through the commands."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.backbones.backbone import Backbone
from metashot.cli.main import main
from metashot.data.catalogue import load_dataset
from metashot.data.episodes import EpisodeSource
from metashot.data.spec import DataSpec
from metashot.data.tasks import TaskShape
from metashot.inputs.backbones import open_backbone
from metashot.inputs.reading import inputs_of, read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.methods.catalogue import build_learner
from metashot.methods.raml import RamlLearner
from metashot.presets.settings import RunSettings
from metashot.runs.folder import open_trained
from tests.data.images import samples
from tests.helpers import TINY, as_flags, assert_close, latest, random_backbone

pytestmark = pytest.mark.xdist_group("chain")


def succeed(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def own_inputs(folder):
    trained = open_trained(folder)
    return inputs_of(trained, resolve_data(trained.run.settings, run=trained.run))


@pytest.fixture(scope="module", autouse=True)
def uncompiled():
    """The contract test has the compiled form."""
    with mock.patch.object(RamlLearner, "jit_compile", False):
        yield


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """The pre-training run is moved away before RAML's second half."""
    root = tmp_path_factory.mktemp("chain")
    small = as_flags({"image_size": 16, "filters": 16, "learning_rate": 0.01, "validation_tasks": 20})
    succeed("pretrain", "--config=conv4_glyphs", f"--workdir={root / 'gone'}", "--steps=80", *small)
    settings = as_flags({"backbone": root / "gone", "validation_tasks": 4, "inner_rate": 0.3, "learning_rate": 0.03})
    raml = ["train", "--config=raml_glyphs", f"--workdir={root / 'raml'}", *settings]
    succeed(*raml, "--steps=20", "--batch_size=1")
    (root / "gone").rename(root / "pretrained")
    succeed(*raml, "--steps=100", "--batch_size=1")
    return root


def test_raml_learns_and_its_result_says_what_it_stands_on(chain):
    result = metashot.evaluate(chain / "raml", tasks=50)
    assert min(result["accuracy"], result["baseline"]["accuracy"]) > 50
    assert (result["data"]["backbone"]["name"], result["transductive"]) == ("conv4_glyphs", False)
    assert result["data"]["splits"] == load_dataset(DataSpec("glyphs", chain, image_size=16)).provenance()["splits"]
    caveats = "\n".join(result["caveats"])
    assert "short pre-training: 80 steps of 64 images" in caveats
    assert "pre-trained with filters=16, where conv4_glyphs has 32" in caveats
    assert "leak" not in caveats


def test_meta_training_leaves_the_backbone_bit_equal(chain):
    before, after = latest(chain / "pretrained").arrays, Backbone.load(chain / "raml/backbone.npz").weights
    assert len(after) == 20
    assert all(before[f"weights/{name}"].tobytes() == array.tobytes() for name, array in after.items())


def test_cached_features_give_the_logits_of_the_backbone_in_the_loop(chain):
    checkpoint = latest(chain / "raml")
    inputs = own_inputs(chain / "raml")
    features, backbone = inputs.dataset, inputs.backbone
    learner, model = build_learner(checkpoint.run.settings, features.row_shape), backbone.build()
    checkpoint.restore("weights", learner.variables)

    def logits(dataset, represent):
        task = EpisodeSource([dataset.splits["test"]], TaskShape(5, 1, 3), 0, "test").batches(1, 1).get_single_element()
        support, query = (represent(rows[0])[None] for rows in (task.support, task.query))
        return learner.predict(learner.adapt(support, task.support_labels, 5), query)

    assert_close(
        logits(features, tf.identity), logits(load_dataset(DataSpec("glyphs", chain, image_size=16)), model), 1e-4
    )


def test_embedded_features_load_for_awgim_and_keep_their_backbone(chain, tmp_path):
    succeed("embed", f"--backbone={chain / 'pretrained'}", "--images=glyphs", f"--out={tmp_path}")
    loaded = load_dataset(DataSpec("mini_features", tmp_path))
    ramls = own_inputs(chain / "raml").dataset
    for name, split in ramls.splits.items():
        ours = dict(zip(loaded.splits[name].classes, map(bytes, loaded.splits[name].rows_by_class()), strict=True))
        assert ours == dict(zip(split.classes, map(bytes, split.rows_by_class()), strict=True))
    assert loaded.caveats[0].text.startswith("stand-in features (conv4_glyphs (step 80) at 16 pixels")
    assert any(caveat.kind == "short_pretraining" for caveat in loaded.caveats)
    assert open_backbone(str(tmp_path)).digest == ramls.backbone["digest"]


def test_the_classes_that_chose_a_backbone_are_marked_in_every_form_of_it(chain, tmp_path):
    def marked(*run, **asked):
        results = {split: metashot.evaluate(*run, **asked, split=split, tasks=2) for split in ("val", "test")}
        return [split for split, result in results.items() if "chosen_on_scored" in result["caveat_kinds"]]

    succeed("embed", f"--backbone={chain / 'pretrained'}", "--images=glyphs", f"--out={tmp_path}")
    assert marked(method="centroid", dataset="mini_features", data_dir=tmp_path) == ["val"]
    assert marked(method="centroid", dataset="glyphs", backbone=tmp_path / "backbone.npz") == ["val"]
    assert marked(chain / "raml", method="centroid") == ["val"]


def test_embedding_a_folder_states_a_leak_and_overwrites_nothing_else(tmp_path, refused, capsys):
    names = ["Anglo-Saxon", "100%", "crème brûlée", "a", "b", "c"]
    images, backbone = samples.write_classes(tmp_path / "photos", names, 2), random_backbone(channels=3)
    replace(backbone, history=replace(backbone.history, trained_on=names)).save(tmp_path / "model.npz")
    command = ["embed", f"--backbone={tmp_path / 'model.npz'}", f"--images={images}", f"--out={tmp_path / 'out'}"]
    for _ in range(2):
        succeed(*command)
    leak = "leak: the extractor was trained on 2 of the test classes"
    assert leak in capsys.readouterr().out
    loaded = read_inputs(resolve_data(RunSettings(dataset="mini_features"), tmp_path / "out")).described()
    assert leak in [caveat.text for caveat in loaded.caveats]
    assert sorted(name for split in loaded.splits.values() for name in split.classes) == sorted(names)
    provenance = (tmp_path / "out/provenance.json").read_text()
    assert json.loads(provenance)["trained_on"] == sorted(names)
    assert "another backbone or other images" in refused(*command, "--image_size=32")
    assert (tmp_path / "out/provenance.json").read_text() == provenance


def test_a_run_of_the_wrong_kind_or_with_the_wrong_backbone_is_refused(chain, tmp_path, refused):
    assert "is a pre-training run" in refused("evaluate", f"--ckpt={chain / 'pretrained'}")
    stored = shutil.copytree(chain / "raml", tmp_path / "raml") / "backbone.npz"
    own = Backbone.load(stored)
    replace(own, weights={name: 2 * array for name, array in own.weights.items()}).save(stored)
    with pytest.raises(metashot.UserError, match="not the backbone that its run was trained on"):
        metashot.evaluate(stored.parent)
    np.savez(stored, record=np.array([{}], object))
    assert "damaged, or not a metashot backbone" in refused("evaluate", f"--ckpt={stored.parent}")


def test_a_run_starts_only_from_one_on_its_own_backbone_so_that_a_leak_keeps_its_mark(tmp_path, eagerly):
    def train(name, **changes):
        settings = TINY | {"dataset": "folder", "image_size": 16, "validation_tasks": 2} | changes
        folders = {"data_dir": photos, "workdir": tmp_path / name}
        return metashot.train("protonet_mini_1shot", steps=1, settings=settings, **folders)

    names = [f"class{number}" for number in range(25)]
    photos, clean = samples.write_classes(tmp_path / "photos", names, 3), random_backbone(channels=3)
    weights = {name: 2 * array for name, array in clean.weights.items()}
    replace(clean, weights=weights, history=replace(clean.history, trained_on=names)).save(tmp_path / "leaky.npz")
    clean.save(tmp_path / "clean.npz")
    first = train("first", backbone=tmp_path / "leaky.npz")
    others = [{"backbone": tmp_path / "clean.npz", "image_size": size} for size in (16, 20)]
    for number, other in enumerate([*others, {"backbone": "conv4", "filters": 8, "image_size": 84}]):
        with pytest.raises(metashot.UserError, match="stands on another backbone"):
            train(f"refused{number}", start_from=first, **other)
    larger = train("larger", start_from=first, backbone=first / "backbone.npz", image_size=20)
    assert "leak" in metashot.evaluate(larger, tasks=2)["caveat_kinds"]
