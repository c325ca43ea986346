"""Every way to take a step gives the same numbers: tuned for a CPU, fused for a GPU, or shared out."""

import json
import re
import signal
import socket
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import metashot
from benchmarks.portable.adopt import adopt
from benchmarks.portable.export import export
from metashot import UserError
from metashot.execution.devices import Devices
from metashot.inputs.loading import load_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.catalogue import PRESETS
from metashot.presets.overrides import override
from metashot.runs.checkpoint import Checkpoint
from metashot.training import meta_training
from metashot.training.meta_training import MetaTraining
from metashot.updates.step import TrainingStep
from tests.helpers import (
    ROOT,
    TINY,
    ToyLearner,
    as_flags,
    assert_close,
    assert_same_run,
    grouped_cases,
    latest,
    random_backbone,
    start,
)

SHORT = {**TINY, "batch_size": 4, "steps": 4, "dropout": 0.2, "learning_rate": 1e-3}
IMAGES = {**SHORT, "dataset": "glyphs", "image_size": 16, "filters": 4, "shot": 2}
FEATURES = {**TINY, "batch_size": 4, "steps": 4, "dataset": "glyphs_features", "shot": 2}
CASES = {
    "raml": ("raml_glyphs", SHORT),
    "meta_sgd": ("aml_glyphs", IMAGES),
    "augmented": ("aml_glyphs", {**IMAGES, "flip": True, "crop_area": 0.6, "jitter": 0.3, "shift": 1}),
    "awgim": ("awgim_glyphs", {**SHORT, "hidden": 8, "heads": 2}),
    "maml": ("maml_attention_omniglot_5way_1shot", {**IMAGES, "image_size": 20, "inner_steps": 2, "inner_rate": 0.01}),
    "raml_maml": ("raml_maml_mini_1shot", {**SHORT, "dataset": "glyphs", "inner_steps": 2}),
    "leo": ("leo_mini_1shot", {**SHORT, **FEATURES, "latents": 4, "latent_steps": 2, "weight_steps": 2}),
    "awgim_plus": ("awgim_plus_mini_1shot", FEATURES),
    # On smaller images the last ReLU may never cut. Its offset's gradient is then rounding noise, which Adam magnifies.
    "protonet": ("protonet_mini_1shot", {**FEATURES, "dataset": "glyphs", "image_size": 48, "filters": 4}),
    "centroid": ("centroid_mini_1shot", FEATURES),
    "logistic": ("logistic_mini_1shot", FEATURES),
}
COMMAND = """
import sys
import metashot, tensorflow as tf
from metashot.cli.main import main
from metashot.methods.catalogue import METHODS
from tests.helpers import ToyLearner
devices, learner, *arguments = sys.argv[1:]
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * int(devices))
if learner == "toy":
    METHODS["awgim"] = ToyLearner
sys.exit(main(arguments))
"""


def finish(*processes):
    outputs = [process.communicate(timeout=500) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), "\n".join(
        errors for _, errors in outputs
    )
    return "".join(map("".join, outputs))


def on_devices(count, *arguments, learner="real", **variables):
    return start("-c", COMMAND, str(count), learner, *arguments, cwd=ROOT, variables=variables)


def on_two_workers(*arguments, **kwargs):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second)]}
    tasks = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    return [on_devices(1, *arguments, **kwargs, TF_CONFIG=task) for task in tasks]


def assert_agree(run, expected):
    """Adam's first moment is a weighted sum of the gradients of every step."""
    ours, theirs = latest(run), latest(expected)
    assert ours.arrays.keys() == theirs.arrays.keys()
    for name, array in theirs.arrays.items():
        assert_close(ours.arrays[name], array, 1e-4, name)
    assert ours.progress.validations == [pytest.approx(scores) for scores in theirs.progress.validations]


class Case:
    def __init__(self, preset, changes, root):
        self.preset, self.changes, self.root = preset, dict(changes), root
        if preset.startswith("raml"):
            random_backbone().save(root / "backbone.npz")
            self.changes["backbone"] = str(root)
        self.settings = override(PRESETS[preset], self.changes)
        self.tuned = self.train("tuned", tasks_per_group=1)

    def train(self, name, **changes):
        return metashot.train(self.preset, workdir=self.root / name, settings=self.changes | changes)

    def command(self, name, **changes):
        return ["train", f"--config={self.preset}", f"--workdir={self.root / name}", *as_flags(self.changes | changes)]

    def job(self, kind, **changes):
        dataset = load_inputs(self.settings, resolve_data(self.settings)).dataset
        return MetaTraining(replace(self.settings, **changes), dataset, Devices(kind))


@pytest.fixture(scope="module", params=grouped_cases(CASES, ["raml", "meta_sgd"], "devices"))
def case(request, tmp_path_factory):
    return Case(*CASES[request.param], tmp_path_factory.mktemp(request.param))


def test_fused_steps_on_resident_rows_agree(case):
    assert_agree(case.train("fused", tasks_per_group=4), case.tuned)


@pytest.mark.thorough
def test_two_devices_agree_and_their_run_goes_on_with_one(case):
    assert "; 2 devices; float32" in finish(on_devices(2, *case.command("two")))
    assert_agree(case.root / "two", case.tuned)
    extended = latest(case.train("two", steps=5)).progress
    assert (extended.step, [used["device"]["devices"] for used in extended.environments]) == (5, [2, 1])


@pytest.mark.thorough
def test_two_workers_with_fused_steps_agree(case):
    assert "2 devices on 2 workers" in finish(*on_two_workers(*case.command("workers", tasks_per_group=4)))
    assert_agree(case.root / "workers", case.tuned)


@pytest.mark.thorough
def test_the_jax_runner_agrees_in_slices_and_its_outcome_is_an_ordinary_run(case):
    folder, outcome, run = (case.root / name for name in ("export", "outcome", "adopted"))
    export(case.preset, folder, None, case.changes)
    assert not any("custom_call" in path.read_text() for path in folder.glob("*.mlir"))  # those belong to one device
    alone = "import runpy, sys; sys.modules.update(tensorflow=None, metashot=None); sys.argv.pop(0); "
    command = ["-c", alone + "runpy.run_path(sys.argv[0], run_name='__main__')", folder / "runner.py", "--out", outcome]
    assert "Step 2 of 4. Run it again." in finish(start(*command, "--minutes=0"))
    assert re.search(r"tasks a second.*\n.*Finished", finish(start(*command)))
    adopt(folder, outcome, run)
    assert_agree(run, case.tuned)
    result = metashot.evaluate(run, split="val", tasks=case.settings.validation_tasks)
    assert result["accuracy"] == pytest.approx(latest(run).progress.best["accuracy"])
    assert result["training"]["environments"][0]["runtime"].startswith("JAX")


@pytest.mark.thorough
def test_an_export_starts_from_another_run_and_records_the_images_that_it_sees(tmp_path):
    first = metashot.train("aml_glyphs", workdir=tmp_path / "first", settings=IMAGES | {"steps": 1})
    export("aml_glyphs", tmp_path / "export", None, IMAGES | {"start_from": first, "seed": 1})
    exported = Checkpoint.load(tmp_path / "export/start.npz")
    np.testing.assert_equal(exported.group("weights"), latest(first).group("weights"))
    assert [run["preset"] for run in exported.progress.started_from] == ["aml_glyphs"]
    assert exported.run.seen_images == latest(first).run.seen_images is not None


def test_the_gradients_of_a_gpus_step_agree(case):
    cpu, gpu = case.job("cpu"), case.job("gpu")
    episodes = next(iter(cpu.batches(0)))
    expected, fused = (tf.function(job.step.mean_update)(episodes) for job in (cpu, gpu))
    for ours, theirs in zip(tf.nest.flatten(fused), tf.nest.flatten(expected), strict=True):
        assert_close(ours, theirs, 1e-4)


# Logistic regression has a loop, over its solver's iterations.
@pytest.mark.parametrize("name", grouped_cases(sorted(CASES.keys() - {"logistic"}), ["raml"], "loops"))
def test_a_gpus_compiled_step_has_no_loop_over_tasks_rolled_or_unrolled(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Case, "train", lambda *_, **__: None)
    case, products = Case(*CASES[name], tmp_path), []
    for tasks in (2, 6):
        job = case.job("gpu", batch_size=tasks)
        program = job.step.run.experimental_get_compiler_ir(next(iter(job.batches(0))))(stage="stablehlo")
        assert not re.search(r"stablehlo\.(while|convolution|custom_call)", program)
        products.append(len(re.findall(r"stablehlo\.dot|\bcall @", program)))
    assert products[0] == products[1] > 0


@pytest.mark.thorough
def test_rows_too_many_for_the_device_are_streamed_and_odd_steps_taken_singly(train_toy, monkeypatch):
    monkeypatch.setattr(ToyLearner, "jit_compile", True)
    settings = {"steps": 7, "learning_rate": 0.01, "train_on_val": True}
    tuned = train_toy("tuned", **settings, tasks_per_group=1)
    train_toy("resident", **settings | {"steps": 3}, tasks_per_group=1)
    resident = train_toy("resident", **settings, tasks_per_group=2)
    monkeypatch.setattr(meta_training, "fits_on_a_device", lambda _: False)
    for run in (resident, train_toy("streamed", **settings, tasks_per_group=2)):
        name = "weights/model.layers.0.kernel"
        assert_close(latest(run).arrays[name], latest(tuned).arrays[name], 1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("preset", ["conv4_glyphs", "wrn28_mini"])
def test_pretraining_shares_its_batch_statistics(preset, tmp_path):
    settings = {"dataset": "glyphs", "image_size": 16, "filters": 2, "batch_size": 16, "steps": 3}
    settings |= {"validation_tasks": 4, "learning_rate": 1e-5}
    command = ["pretrain", f"--config={preset}", *as_flags(settings)]
    one = latest(metashot.pretrain(preset, workdir=tmp_path / "one", settings=settings))
    finish(on_devices(2, *command, f"--workdir={tmp_path / 'two'}"))
    finish(*on_two_workers(*command, f"--workdir={tmp_path / 'workers'}"))
    for run in ("two", "workers"):
        for name, array in latest(tmp_path / run).arrays.items():
            assert_close(array, one.arrays[name], 1e-3, name)


@pytest.mark.thorough
def test_workers_stop_together_and_resume_after_a_kill(data_dir, tmp_path):
    settings = {**TINY, "steps": 300, "validate_every": 20, "checkpoint_seconds": 0}
    command = ["train", "--config=awgim_mini_1shot", f"--data_dir={data_dir}", *as_flags(settings)]
    finish(*on_two_workers(*command, f"--workdir={tmp_path / 'unbroken'}", learner="toy"))
    for stop, statuses in ((signal.SIGTERM, [143, 143]), (signal.SIGKILL, [1, -9])):
        chief, other = workers = on_two_workers(*command, f"--workdir={tmp_path / 'broken'}", learner="toy")
        assert any("validation accuracy" in line for line in chief.stderr)
        other.send_signal(stop)
        last_words, _ = (worker.communicate(timeout=200)[1] for worker in workers)
        assert [worker.returncode for worker in workers] == statuses, last_words
        assert ("saved at step" if stop == signal.SIGTERM else "Another worker stopped") in last_words
        assert 20 <= latest(tmp_path / "broken").progress.step < 300
    finish(*on_two_workers(*command, f"--workdir={tmp_path / 'broken'}", learner="toy"))
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_reptile_and_an_uneven_batch_refuse_several_devices():
    two = Devices()
    two.count = 2
    with pytest.raises(UserError, match="batch_size=5 does not divide among 2 devices"):
        two.share(5)
    settings = PRESETS["reptile_mini_1shot"]
    with pytest.raises(UserError, match="Reptile takes its tasks one after another"):
        TrainingStep(meta_training.build_learner(settings, (16, 16, 1)), settings, (16, 16, 1), two)


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="needs a machine without a GPU")
def test_a_missing_gpu_or_a_wrong_device_or_cluster_is_named(refused, monkeypatch):
    assert "metashot[gpu]" in refused("train", "--config=awgim_glyphs", "--device=gpu")
    assert "Did you mean gpu?" in refused("train", "--config=awgim_glyphs", "--device=GPU")
    for wrong in ("{", '{"cluster": {"worker": []}, "task": {"type": "worker", "index": 0}}'):
        monkeypatch.setenv("TF_CONFIG", wrong)
        assert "TF_CONFIG cannot be used" in refused("train", "--config=awgim_glyphs")


@pytest.mark.thorough
def test_bfloat16_is_recorded_and_rounds_the_gradients_a_little(tmp_path):
    case = Case(*CASES["raml"], tmp_path)
    name, mixed = "optimizer/mean/aao/gate/kernel", latest(case.train("mixed", precision="bfloat16"))
    exact = latest(case.tuned).arrays[name]
    assert (mixed.run.settings.precision, mixed.arrays[name].dtype) == ("bfloat16", np.float32)
    assert 1e-4 < np.abs(mixed.arrays[name] - exact).max() / np.abs(exact).max() < 0.1
