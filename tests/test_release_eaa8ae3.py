"""What the release at eaa8ae3 stored must open whole, and give what it gave. Never rewrite these files."""

import hashlib
import json
import pickle
import runpy
import shutil

import keras
import numpy as np
import pytest

import metashot
from metashot.presets.catalogue import ALL_PRESETS
from metashot.runs.folder import RunFolder
from metashot.utils.files import read_archive, write_archive
from tests.helpers import ROOT, assert_close, latest, own_register

pytestmark = pytest.mark.usefixtures("eagerly")
STORED = ROOT / "tests" / "stored" / "eaa8ae3"
RUNS = ["aml", "raml", "projected", "last_layers", "own_backbone"]
FIRST_20_WAY = "trained://aml_omniglot_20way_1shot"


@pytest.fixture(autouse=True)
def plug_ins():
    """The example of that release's manual, which made two of the runs."""
    with own_register():
        runpy.run_path(str(STORED / "mine.py.txt"))
        yield


def assert_gives_the_stored_logits(model, name):
    task = np.load(STORED / "task.npz")
    assert_close(model((task["support"], task["labels"], task["query"])), task[name], 1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_logits_and_resumes(name, tmp_path):
    assert_gives_the_stored_logits(metashot.load(STORED / name), name)
    before = latest(STORED / name)
    resumed = latest(metashot.train(workdir=shutil.copytree(STORED / name, tmp_path / name), steps=3))
    assert resumed.progress.validations[:-1] == before.progress.validations
    assert (len(resumed.arrays), int(resumed.arrays["optimizer/step"])) == (len(before.arrays), 3)


@pytest.mark.parametrize("name", ["aml", "raml", "projected"])
def test_a_keras_file_gives_its_logits(name):
    assert_gives_the_stored_logits(keras.saving.load_model(STORED / f"{name}.keras"), name)


def test_a_pickled_classifier_and_the_export_of_a_run_give_their_probabilities():
    expected = np.load(STORED / "queries.npz")
    pickled = pickle.loads((STORED / "classifier.pickle").read_bytes())
    exported = metashot.Classifier.load(STORED / "export_aml")
    assert_close(pickled.predict_proba(expected["images"]), expected["pickled"], 1e-3)
    assert_close(exported.predict_proba(expected["images"]), expected["export_aml"], 1e-3)
    assert pickled.reject == 0.1


def test_two_result_files_pair():
    aml, raml = (json.loads((STORED / f"{name}.json").read_bytes()) for name in ("aml", "raml"))
    (pair,) = metashot.compare(STORED / "aml.json", STORED / "raml.json")["differences"]
    assert pair["difference"] == pytest.approx(raml["accuracy"] - aml["accuracy"], abs=1e-3)
    assert "short run" in pair["marks"]


@pytest.mark.parametrize("task", ["5way_1shot", "5way_5shot", "20way_5shot"])
def test_a_run_that_started_from_its_20_way_model_goes_on_under_todays_preset(task, tmp_path):
    preset, folder = ALL_PRESETS[f"aml_omniglot_{task}_cpu"], RunFolder(tmp_path)
    record, arrays = read_archive(STORED / "aml/checkpoints/latest.npz")
    settings = {name: getattr(preset, name) for name in record["settings"]} | {"start_from": FIRST_20_WAY}
    write_archive(folder.latest, record | {"settings": settings}, arrays)
    assert folder.starting_point(preset).run.settings == preset


def test_every_preset_keeps_its_settings():
    """A stored run resumes with its own settings, so a new recipe needs a new name."""
    stored, changed = json.loads((STORED / "presets.json").read_bytes()), []
    for name, digest in stored["digests"].items():
        preset = ALL_PRESETS[name]
        values = [getattr(preset, setting) for setting in stored["settings"][preset.method]]
        text = json.dumps([float(value) if type(value) is int else value for value in values])
        text = text.replace(f"{FIRST_20_WAY}_cpu", FIRST_20_WAY)  # the same file
        if hashlib.sha256(text.encode()).hexdigest()[:12] != digest:
            changed.append(name)
    assert changed == []
