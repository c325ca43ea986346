"""Checkpoints of each released format must open whole, and predict what they did. Never rewrite these files."""

import numpy as np
import pytest
import tensorflow as tf

from metashot.learners.registry import build_learner
from metashot.training.checkpoint import Checkpoint
from metashot.training.optimizer import build_optimizer
from tests.helpers import ROOT, assert_close

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("name", ["awgim_v1", "maml_v1", "meta_sgd_v1", "reptile_v1"])
def test_a_stored_checkpoint_opens_whole(name):
    checkpoint, task = Checkpoint.load(STORED / f"{name}.npz"), np.load(STORED / f"{name}_task.npz")
    settings = checkpoint.run.settings
    learner = build_learner(settings, tuple(checkpoint.run.data["row_shape"]))
    state = {"weights": learner.variables, "optimizer": build_optimizer(learner, settings).variables}
    for group, variables in state.items():
        checkpoint.restore(group, variables)
    assert sum(map(len, state.values())) == len(checkpoint.arrays)
    adapted = learner.adapt(tf.constant(task["support"]), tf.constant(task["labels"]), settings.way)
    assert_close(learner.predict(adapted, tf.constant(task["query"])), task["logits"], 1e-3)
