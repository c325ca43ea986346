import errno
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot import UserError
from metashot.models.backbones.convnet import ConvNet
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.folder import RunFolder, open_trained
from metashot.scoring.evaluator import Evaluator
from metashot.training.meta_training import MetaTraining
from metashot.utils.errors import Interrupted
from tests.helpers import TINY, ToyLearner, assert_same_run, latest, write_features


def script_validation(monkeypatch, *accuracies):
    scores = iter(accuracies)
    monkeypatch.setattr(MetaTraining, "_baseline", 0.0)  # it would take one of the scores
    monkeypatch.setattr(Evaluator, "__iter__", lambda _: iter([next(scores)] * 2))


def test_more_steps_extend_a_run_and_the_same_command_repeats_nothing(train_toy):
    train_toy("extended", steps=4)
    assert_same_run(train_toy("extended", steps=12), train_toy("unbroken", steps=12))
    saved = Path(latest(train_toy("extended", steps=12)).path).read_bytes()
    assert Path(latest(train_toy("extended", steps=12)).path).read_bytes() == saved


def test_resuming_remembers_the_best_score_and_the_last_step_is_validated(train_toy, monkeypatch):
    script_validation(monkeypatch, 50.0, 70.0, 60.0, 65.0)
    train_toy(steps=8)
    trained = open_trained(train_toy(steps=13))
    assert [validation["step"] for validation in trained.progress.validations] == [4, 8, 12, 13]
    assert (trained.checkpoint.progress.step, trained.selection) == (8, "best on validation")


def test_a_run_on_train_and_val_is_tested_at_its_last_step(train_toy, monkeypatch):
    script_validation(monkeypatch, 90.0, 10.0)
    trained = open_trained(train_toy(train_on_val=True))
    assert (trained.checkpoint.progress.step, trained.selection) == (8, "last")


def test_sigterm_saves_and_a_validation_that_it_cut_short_is_made_up(train_toy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "__iter__", lambda _: iter([os.kill(os.getpid(), signal.SIGTERM)]))
        with pytest.raises(Interrupted, match="saved at step 4"):
            train_toy("broken")
    assert_same_run(train_toy("broken"), train_toy("unbroken"))


def test_changed_settings_or_data_are_refused_by_name(train_toy, tmp_path):
    run = train_toy()
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=r"query was 2 and is now 3, seed was 0 and is now 1\. "):
        train_toy(steps=20, seed=1, query=3)
    with pytest.raises(UserError, match="already trained 8 steps"):
        train_toy(steps=5)
    other = write_features(tmp_path / "other", seed=1)
    with pytest.raises(UserError, match="trained on other data: its train split"):
        train_toy(data_dir=other)
    with pytest.raises(UserError, match=r"best\.npz was trained on other data.*`data_dir`"):
        metashot.evaluate(run, data_dir=other)
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_the_run_and_its_data_may_move(train_toy, data_dir, tmp_path):
    train_toy().rename(tmp_path / "moved")
    assert latest(train_toy("moved", steps=9, data_dir=data_dir.rename(tmp_path / "new"))).progress.step == 9
    assert metashot.evaluate(tmp_path / "moved", tasks=2)["steps_trained"] == 9


def test_a_locked_folder_is_refused(train_toy, tmp_path):
    with RunFolder(tmp_path / "run").locked(), pytest.raises(UserError, match="Another process is training"):
        train_toy()


def test_a_nan_names_its_step_and_spares_the_checkpoint(train_toy, monkeypatch, tmp_path):
    calls, update = tf.Variable(0), ToyLearner.update

    def update_until_step_6(self, episodes):
        gradients, metrics, _ = honest = update(self, episodes)
        poison = tf.where(calls.assign_add(1) >= 6, np.nan, 0.0)
        return honest._replace(gradients=[gradient + poison for gradient in gradients], metrics=metrics)

    good = train_toy("good", steps=4)
    monkeypatch.setattr(ToyLearner, "update", update_until_step_6)
    with pytest.raises(UserError, match=r"diverged at step 6: .* is NaN.* of step 4"):
        train_toy()
    assert_same_run(tmp_path / "run", good)


@pytest.mark.thorough
def test_a_full_disk_spares_the_checkpoint(train_toy, monkeypatch):
    def fill_up(file, **_):
        file.write(b"PK half of a checkpoint")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = train_toy(steps=4)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_up)
        with pytest.raises(UserError, match=r"\.npz: No space left on device"):
            train_toy()
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["best.npz", "latest.npz"]
    assert_same_run(train_toy(), train_toy("unbroken"))


def test_a_damaged_checkpoint_is_named_and_the_other_one_serves(train_toy):
    path = latest(train_toy()).path
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match=r"latest\.npz is damaged"):
        train_toy()
    path.unlink()
    assert_same_run(train_toy(steps=12), train_toy("unbroken", steps=12))


@pytest.mark.parametrize("change", [{"format_version": 3}, {"method": "new"}, {"settings": {"new": 1}}])
def test_a_newer_checkpoint_asks_for_an_upgrade(change, tmp_path):
    record = json.dumps({"format_version": 1, "method": "awgim", "settings": {}} | change)
    np.savez(tmp_path / "new.npz", record=np.frombuffer(record.encode(), np.uint8))
    with pytest.raises(UserError, match="newer metashot"):
        metashot.evaluate(tmp_path / "new.npz")


def test_a_checkpoint_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "bad.npz", record=np.array([{"format_version": 1}], object))
    with pytest.raises(UserError, match="allow_pickle=False"):
        metashot.evaluate(tmp_path / "bad.npz")


def test_runs_that_differ_in_batch_size_lie_side_by_side(train_toy, data_dir, tmp_path, monkeypatch, eagerly):
    monkeypatch.chdir(tmp_path)
    asked = {"data_dir": data_dir, "steps": 1, "settings": {"validation_tasks": 2}}
    names = [metashot.train("awgim_mini_1shot", batch_size=size, **asked).name for size in (2, 3, 2, 3)]
    assert names == ["awgim_mini_1shot-validation_tasks=2", "awgim_mini_1shot-batch_size=3-validation_tasks=2"] * 2


@pytest.mark.thorough
def test_a_run_starts_from_another_of_any_way_but_only_on_the_same_classes(tmp_path, train_toy, eagerly):
    small = TINY | {"image_size": 16, "filters": 2, "validation_tasks": 2}
    first = metashot.train("aml_glyphs", workdir=tmp_path / "first", steps=1, settings=small)
    changes = small | {"start_from": first, "way": 4, "learning_rate": 0, "seed": 1}
    second = latest(metashot.train("aml_glyphs", workdir=tmp_path / "second", steps=1, settings=changes))
    for name, array in latest(first).group("weights").items():
        assert (second.group("weights")[name][..., :3] == array).all()
    assert [(run["preset"], run["tasks"]) for run in second.progress.started_from] == [("aml_glyphs", 2)]
    with pytest.raises(UserError, match="may have seen this run's test classes"):
        train_toy(start_from=first)


@pytest.mark.thorough
def test_a_gradient_learner_starts_from_a_pretrained_conv4_and_computes_its_features(tmp_path, eagerly):
    small = {"image_size": 16, "filters": 4, "validation_tasks": 2}
    pretrained = latest(
        metashot.pretrain("conv4_glyphs", workdir=tmp_path / "a", steps=1, batch_size=8, settings=small)
    )
    gains, first = np.float32([-2, 0.5, 1, 3]), tmp_path / "gains.npz"
    with_gains = {name: gains if name.endswith("/gain") else array + 0.1 for name, array in pretrained.arrays.items()}
    Checkpoint(first, pretrained.run, pretrained.progress, with_gains).save()
    changes = TINY | small | {"start_from": first, "learning_rate": 0}
    second = metashot.train("aml_glyphs", workdir=tmp_path / "second", steps=1, settings=changes)
    assert [run["images"] for run in latest(second).progress.started_from] == [8]

    def features(run, prefix, gain):
        network, weights = ConvNet(4, True, gain), open_trained(run).checkpoint.group("weights")
        network.build(images.shape)
        for weight in network.weights:
            weight.assign(weights[f"{prefix}/convnet/{'/'.join(weight.path.split('/')[-2:])}"])
        return network(images)[0].numpy()

    images = np.random.default_rng(0).random((20, 16, 16, 1), np.float32)
    theirs = features(first, "conv4", True)
    assert theirs.std() > 0.1
    np.testing.assert_allclose(features(second, "network", False) * np.abs(gains), theirs, atol=1e-3)
    with pytest.raises(UserError, match="only a gradient learner on conv4"):
        metashot.train("protonet_mini_1shot", workdir=tmp_path / "third", settings=changes | {"dataset": "glyphs"})


def test_an_inner_loop_that_diverges_is_named(tmp_path, eagerly):
    small = TINY | {"image_size": 16, "filters": 2, "inner_rate": 1e9, "inner_steps": 6, "batch_size": 1, "l2": 1e9}
    with pytest.raises(UserError, match=r"diverged at step 1.* a lower inner_rate, by"):
        metashot.train("aml_glyphs", workdir=tmp_path, settings=small)


@pytest.mark.usefixtures("eagerly")
def test_a_run_goes_on_at_another_precision_and_records_both(train_toy):
    train_toy(steps=2, precision="bfloat16")
    progress = latest(train_toy(steps=4)).progress
    assert [used["precision"] for used in progress.environments] == ["bfloat16", "float32"]


@pytest.mark.usefixtures("eagerly")
def test_only_a_long_run_says_its_time_its_differences_and_the_preset_for_a_cpu(train_toy, monkeypatch, capsys):
    monkeypatch.setattr("metashot.training.forecast._TIMED_SECONDS", 0)
    train_toy("short")
    assert "will take" not in capsys.readouterr().err
    monkeypatch.setattr("metashot.training.forecast._LONG_SECONDS", 0)
    train_toy("long")
    said = capsys.readouterr().err
    assert said.count("This run will take about a minute here") == 1
    assert "It differs from AWGIM, Table 1:" in said
    assert "  - trained with train_on_val=False, the paper with True" in said
    assert "  - short run: 8 steps of 2 tasks" in said
    assert "config=awgim_mini_1shot_resnet_cpu" in said
