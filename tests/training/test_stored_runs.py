"""Checkpoints of each released format must open whole, and predict what they did. Never rewrite these files."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.catalogue import load_dataset
from metashot.data.spec import DataSpec
from metashot.evaluation.caveats import marks
from metashot.evaluation.papers import experiment
from metashot.evaluation.result import Result, read_result
from metashot.experiments.outcome import Finding, Outcome
from metashot.experiments.tables import laid_out
from metashot.inputs.backbones import open_backbone
from metashot.methods.catalogue import METHODS, build_learner
from metashot.runs.checkpoint import Checkpoint
from metashot.training.pretraining import Pretraining
from metashot.updates.optimizer import build_optimizer
from tests.helpers import ROOT, assert_close, latest

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_checkpoint_opens_whole(method):
    checkpoint, task = Checkpoint.load(STORED / f"{method}_v1.npz"), np.load(STORED / f"{method}_v1_task.npz")
    settings = checkpoint.run.settings
    learner = build_learner(settings, tuple(checkpoint.run.data["row_shape"]))
    state = {"weights": learner.variables, "optimizer": build_optimizer(learner, settings).variables}
    for group, variables in state.items():
        checkpoint.restore(group, variables)
    assert sum(map(len, state.values())) == len(checkpoint.arrays)
    adapted = learner.adapt(tf.constant(task["support"]), tf.constant(task["labels"]), settings.way)
    assert_close(learner.predict(adapted, tf.constant(task["query"])), task["logits"], 1e-3)


def test_a_stored_pretraining_checkpoint_opens_whole():
    checkpoint = Checkpoint.load(STORED / "pretrain_v1.npz")
    state = Pretraining(checkpoint.run.settings, load_dataset(DataSpec("glyphs", STORED, image_size=16))).state
    for group, variables in state.items():
        checkpoint.restore(group, variables)
    assert sum(map(len, state.values())) == len(checkpoint.arrays)


@pytest.mark.parametrize("name", ["backbone_v1", "pretrain_v1"])
def test_a_stored_backbone_gives_its_features_and_is_still_the_one_that_its_run_names(name):
    backbone, stored = open_backbone(str(STORED / f"{name}.npz")), np.load(STORED / "backbone_v1_images.npz")
    assert_close(backbone(stored["images"]), stored["features"], 1e-4)
    assert backbone.digest == Checkpoint.load(STORED / "raml_v1.npz").run.data["backbone"]["digest"]


def test_stored_results_and_tables_open():
    result = read_result(STORED / "result_v1.json")
    assert (result.accuracy, marks([result])) == (pytest.approx(92.46, abs=0.01), ["short run"])
    assert np.mean(result.per_task) == pytest.approx(result.accuracy, abs=1e-3)
    stored = json.loads((STORED / "table_v1.json").read_bytes())
    findings = {
        key: Finding(list(map(Result.from_json, found["results"])), found["analysis"])
        for key, found in stored["findings"].items()
    }
    assert len(laid_out(Outcome(experiment(stored["experiment"]), findings))[1]) == 2


def test_a_stored_result_that_was_tuned_or_trained_on_its_own_classes_is_marked():
    assert marks([read_result(STORED / "eaa8ae3/tuned.json")]) == ["chosen on these classes"]
    assert marks([read_result(STORED / "eaa8ae3/aml_on_train.json")]) == ["short run", "leak"]


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("method", ["protonet", "meta_sgd"])
def test_a_stored_run_resumes(method, tmp_path):
    stored = Checkpoint.load(STORED / f"{method}_v1.npz")
    replace(stored, path=tmp_path / "checkpoints/latest.npz").save()
    run = metashot.train(workdir=tmp_path, steps=stored.progress.step + 1, settings={"validation_tasks": 2})
    assert latest(run).progress.validations[: len(stored.progress.validations)] == stored.progress.validations
    assert int(latest(run).arrays["optimizer/step"]) == stored.progress.step + 1
