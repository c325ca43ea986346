"""Checkpoints of each released format must open whole, and predict what they did. Never rewrite these files."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.catalogue import load_dataset
from metashot.experiments.outcome import Outcome
from metashot.experiments.tables import laid_out
from metashot.methods.catalogue import METHODS, build_learner
from metashot.runs.backbones import open_backbone
from metashot.runs.checkpoint import Checkpoint
from metashot.training.optimizer import build_optimizer
from metashot.training.pretraining import Pretraining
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
    state = Pretraining(checkpoint.run.settings, load_dataset("glyphs", STORED, image_size=16)).state
    for group, variables in state.items():
        checkpoint.restore(group, variables)
    assert sum(map(len, state.values())) == len(checkpoint.arrays)


@pytest.mark.parametrize("name", ["backbone_v1", "pretrain_v1"])
def test_a_stored_backbone_gives_its_features_and_is_still_the_one_that_its_run_names(name):
    backbone, stored = open_backbone(str(STORED / f"{name}.npz")), np.load(STORED / "backbone_v1_images.npz")
    assert_close(backbone(stored["images"]), stored["features"], 1e-4)
    assert backbone.digest == Checkpoint.load(STORED / "raml_v1.npz").run.data["backbone"]["digest"]


def test_stored_results_and_tables_open():
    compared = metashot.compare(STORED / "result_v1.json", STORED / "result_v1.json")
    assert compared["runs"][0]["accuracy"] == pytest.approx(92.46, abs=0.01)
    assert len(laid_out(Outcome.load(STORED / "table_v1.json"))[1]) == 2


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("method", ["protonet", "meta_sgd"])
def test_a_stored_run_resumes(method, tmp_path):
    stored = Checkpoint.load(STORED / f"{method}_v1.npz")
    replace(stored, path=tmp_path / "checkpoints/latest.npz").save()
    run = metashot.train(workdir=tmp_path, steps=stored.progress.step + 1, settings={"validation_tasks": 2})
    assert latest(run).progress.validations[:-1] == stored.progress.validations
    assert int(latest(run).arrays["optimizer/step"]) == stored.progress.step + 1
