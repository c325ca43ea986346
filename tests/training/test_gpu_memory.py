"""Tasks go through in smaller groups when memory is short, and no figure changes."""

import os
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.gpu_plans import beside_a_card
from metashot import UserError
from metashot.data.episodes import EpisodeSource
from metashot.data.tasks import TaskShape
from metashot.execution import gpu_memory
from metashot.execution.devices import Devices
from metashot.execution.plan import plan_for
from metashot.heads.centroid import Centroid
from metashot.inputs.loading import load_inputs
from metashot.inputs.resolving import resolve_data
from metashot.models.backbones.representations import Conv
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS
from metashot.scoring.evaluator import Evaluator
from metashot.training.meta_training import MetaTraining
from metashot.training.pretraining import Pretraining
from metashot.updates.step import TrainingStep
from metashot.utils.runtime import prefer_pips_cuda
from tests.helpers import ToyLearner, assert_close, latest

OUT_OF_MEMORY = tf.errors.ResourceExhaustedError(None, None, "OOM")
KERNEL = "weights/model.layers.0.kernel"


def chain(x):
    tf.tile(x, [100])  # never used, so never computed
    return tf.reduce_sum(tf.reshape(tf.exp(tf.exp(tf.exp(x))), [10, -1]))


def gradient_of_chain(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = chain(x)
    return tape.gradient(total, x)


@pytest.mark.parametrize(
    ("function", "copies"),
    [(chain, 2), (lambda x: tf.function(chain)(x), 3), (gradient_of_chain, 5)],
    ids=["an input and an output", "a call, whose caller holds its input", "three activations as well"],
)
def test_the_peak_counts_what_is_held_at_once(function, copies):
    graph = tf.function(function).get_concrete_function(tf.zeros(1000)).graph
    assert gpu_memory.peak_bytes(graph) == pytest.approx(copies * 4000, abs=100)


def test_training_goes_on_in_halved_groups_from_its_last_checkpoint(train_toy, monkeypatch, capsys):
    settings, take_step, groups = {"batch_size": 8, "steps": 3, "learning_rate": 0.01}, MetaTraining.take_step, []
    expected = latest(train_toy("roomy", **settings, tasks_per_group=4))

    def run_out_after_changing_the_weights(job, batch):
        metrics = take_step(job, batch)
        groups.append(job.step.group)
        if job.step.group > 1:
            raise OUT_OF_MEMORY
        return metrics

    monkeypatch.setattr(MetaTraining, "take_step", run_out_after_changing_the_weights)
    found = latest(train_toy("tight", **settings, tasks_per_group=4))
    assert groups == [4, 2, 1, 1, 1]
    assert "with tasks in groups of 2" in "".join(capsys.readouterr())
    assert_close(found.arrays[KERNEL], expected.arrays[KERNEL], 1e-5)
    assert found.progress.validations == expected.progress.validations


def test_a_small_card_takes_smaller_groups_from_the_start(train_toy, monkeypatch):
    monkeypatch.setattr(ToyLearner, "jit_compile", True)
    settings = {"batch_size": 8, "steps": 2, "learning_rate": 0.01, "tasks_per_group": 8}
    apply, groups = TrainingStep.apply, []
    monkeypatch.setattr(TrainingStep, "apply", lambda step, own: groups.append(step.group) or apply(step, own))
    expected = latest(train_toy("roomy", **settings))
    with beside_a_card(free_gib=0):
        found = latest(train_toy("tight", **settings))
    assert (groups[0], groups[-1]) == (8, 1)
    assert_close(found.arrays[KERNEL], expected.arrays[KERNEL], 1e-5)


def test_when_one_task_is_too_much_the_advice_keeps_the_benchmark(train_toy, monkeypatch):
    def run_out(*_):
        raise OUT_OF_MEMORY

    monkeypatch.setattr(MetaTraining, "take_step", run_out)
    with pytest.raises(UserError, match=r"^Out of memory on the CPU\. Stop other programs that use it\.$"):
        train_toy()


class Greedy(Centroid):
    def logits(self, episodes, way):
        if episodes.support.shape[0] > 3:
            raise OUT_OF_MEMORY
        return super().logits(episodes, way)


class InNumpy(Centroid):
    jit_compile = False

    def logits(self, episodes, way):
        logits = super().logits(episodes, way)
        return tf.ensure_shape(tf.numpy_function(np.copy, [logits], tf.float32), logits.shape)


@pytest.mark.parametrize("kind", [Greedy, InNumpy])
def test_a_gpus_plan_scores_a_head_that_runs_out_of_memory_or_cannot_be_compiled(kind):
    settings = PRESETS["awgim_glyphs"]
    source = EpisodeSource(
        [load_inputs(settings, resolve_data(settings)).dataset.split("val")], TaskShape(5, 1, 3), 0, "val"
    )
    plan = plan_for(kind(), source.shape, source.row_shape, vectorize=16)
    assert list(Evaluator(kind(), source, 40, plan)) == list(Evaluator(Centroid(), source, 40))


def test_pretraining_says_what_it_needs_before_its_first_step(capsys):
    settings = replace(PRETRAINING_PRESETS["conv4_glyphs"], filters=2, batch_size=4)
    job = Pretraining(settings, load_inputs(settings, resolve_data(settings)).dataset, Devices("gpu"))
    with beside_a_card(free_gib=0):
        next(job.steps(0))
    assert re.search(r"needs about 0\.0 GiB on each GPU, and 0\.0 are free.*bfloat16", "".join(capsys.readouterr()))


def test_a_gpus_form_of_a_strided_one_by_one_convolution_is_the_cpus():
    layer, x = Conv(8, 1, stride=2), tf.random.stateless_normal((2, 5, 5, 8), (0, 0))
    expected = layer(x, training=True)
    with beside_a_card(free_gib=1):
        assert_close(layer(x, training=True), expected, 1e-5)


def test_xla_is_sent_to_pips_ptxas_unless_the_user_chose(tmp_path, monkeypatch):
    (tmp_path / "site packages/nvidia/cuda_nvcc/bin").mkdir(parents=True)
    (tmp_path / "site packages/nvidia/cuda_nvcc/bin/ptxas").touch()
    monkeypatch.syspath_prepend(tmp_path / "site packages")
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    own = "--xla_gpu_cuda_data_dir=/opt/cuda"
    ours = f'--xla_dump_to=dump --xla_gpu_cuda_data_dir="{tmp_path}/site packages/nvidia/cuda_nvcc"'
    for before, after in (("--xla_dump_to=dump", ours), (own, own)):
        monkeypatch.setenv("XLA_FLAGS", before)
        prefer_pips_cuda()
        assert os.environ["XLA_FLAGS"] == after
