from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import metashot
from metashot.inputs.backbones import open_backbone
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS
from metashot.presets.overrides import override
from metashot.presets.settings_file import read_config
from metashot.runs.folder import open_trained
from tests.helpers import ROOT, latest
from tools.long_runs import stages
from tools.long_runs.runs import LongRun, read_runs
from tools.long_runs.worker import Worker

KERNEL = "weights/model.layers.0.kernel"


def test_each_run_is_a_preset_and_waits_only_for_earlier_ones():
    runs = read_runs()
    names = [run.name for run in runs]
    assert len(set(names)) == len(names)
    for place, run in enumerate(runs):
        config = read_config(run.config(ROOT))
        override((PRETRAINING_PRESETS if run.is_pretraining else PRESETS)[config.preset], config.changes)
        assert not (run.is_trial and "test" in run.splits)
        assert set(run.after) <= set(names[:place])
        assert "test" not in run.splits or run.tasks >= 2_000


def test_further_seeds_are_scored_on_the_first_split_alone(tmp_path):
    (listed := tmp_path / "runs.toml").write_text(
        '[[run]]\npreset = "a"\nseeds = 2\nsplits = ["test", "train"]\ntasks = 2'
    )
    files = [path.name for run in read_runs(listed) for path in run.scorings(tmp_path)]
    assert files == ["a.json", "a-train.json", "a-seed1.json"]


def test_only_the_unfinished_runs_keep_their_weights():
    results, runs = ROOT / "results", read_runs()
    needed = {run.stage(results) for run in runs if run.needs_its_weights(runs, results)}
    assert set(results.glob("unfinished/*.npz")) <= needed


def test_a_run_keeps_its_weights_for_those_that_start_from_it_and_is_restored_for_them(tmp_path, monkeypatch):
    runs = first, second = LongRun("first", 0, ["val"], 2, []), LongRun("second", 0, ["val"], 2, ["first"])
    worker, trained = Worker(tmp_path, tmp_path), []
    first.stage(worker.results).parent.mkdir(parents=True)
    (worker.results / "papers").mkdir()
    monkeypatch.setattr(Worker, "_copy_at", lambda *_: tmp_path)
    monkeypatch.setattr(
        Worker, "_train", lambda _, run, folder: trained.append(run) or run.stage(worker.results).touch()
    )
    monkeypatch.setattr("subprocess.run", lambda command, **_: Path(command[-1].removeprefix("--json=")).touch())
    worker.finish(first, runs)
    assert first.stage(worker.results).exists()
    worker.finish(second, runs)
    assert (trained, list(worker.results.glob("unfinished/*"))) == ([first, first, second], [])


def test_a_run_is_scored_on_validation_at_each_stop_that_it_has_not_passed(tmp_path, monkeypatch):
    run = LongRun("run", 0, ["test"], 2, shuffles=["in_class"], stops=[10, 20])
    worker, done = Worker(tmp_path, tmp_path), []
    (worker.results / "trials").mkdir(parents=True)
    for name in ("run-step10.json", "run-step10-in_class.json", "run-step20.json"):
        (worker.results / "trials" / name).touch()
    monkeypatch.setattr(Worker, "_copy_at", lambda *_: tmp_path)
    monkeypatch.setattr(Worker, "_train", lambda _, run, folder, *flags: done.append(" ".join(["train", *flags])))
    monkeypatch.setattr("subprocess.run", lambda command, **_: done.append(" ".join(command[2:])))
    worker.finish(run, [run])
    assert [line.replace(f"{tmp_path}/", "") for line in done] == [
        "train --steps=20",
        "--ckpt=runs/run/checkpoints/latest.npz --shuffle=in_class --split=val --tasks=2"
        " --json=results/trials/run-step20-in_class.json",
        "train",
        "--ckpt=runs/run --split=test --tasks=2 --json=results/papers/run.json",
        "--ckpt=runs/run --shuffle=in_class --split=test --tasks=2 --json=results/papers/run-in_class.json",
    ]


@pytest.mark.usefixtures("eagerly")
def test_a_run_goes_on_from_a_stage_with_its_schedule_and_its_step_sizes(train_toy, tmp_path):
    schedule = {"anneal_steps": 24, "learning_rate": 0.01, "validate_every": 12}
    first = train_toy("first", steps=12, **schedule)
    halfway = latest(first)
    stages.pack(first / "checkpoints/latest.npz", tmp_path / "stage.npz")
    stages.unpack(tmp_path / "stage.npz", tmp_path / "second/checkpoints/latest.npz")
    staged = latest(metashot.train(workdir=tmp_path / "second", steps=24))
    at_rest = {name: array * ("/mean/" not in name) for name, array in halfway.arrays.items()}  # no momentum
    replace(halfway, arrays=at_rest).save()
    unbroken = latest(metashot.train(workdir=first, steps=24))

    assert np.load(tmp_path / "stage.npz")[KERNEL].dtype == np.float16
    assert staged.progress.validations[0] == halfway.progress.validations[0]
    assert staged.progress.core_hours > halfway.progress.core_hours
    moved, expected = (run.arrays[KERNEL] - halfway.arrays[KERNEL] for run in (staged, unbroken))
    assert np.linalg.norm(moved - expected) < 0.3 * np.linalg.norm(expected)


@pytest.mark.usefixtures("eagerly")
def test_a_run_from_a_stage_has_the_weights_of_its_best_validation(train_toy, tmp_path):
    halfway = latest(train_toy("first", steps=2, validate_every=2))
    halfway.progress.validations[-1]["accuracy"] = 101.0  # no later one can beat it
    halfway.save()
    stages.pack(halfway.path, tmp_path / "stage.npz")
    stages.unpack(tmp_path / "stage.npz", tmp_path / "second/checkpoints/latest.npz")
    trained = open_trained(metashot.train(workdir=tmp_path / "second", steps=4))
    assert trained.selection == "best on validation"
    assert trained.checkpoint.progress.step == trained.progress.best["step"]


def test_a_backbones_stage_takes_a_byte_a_weight_and_gives_nearly_its_features(tmp_path):
    shipped = open_trained("trained://resnet_imagenet900").checkpoint
    stages.pack(shipped.path, tmp_path / "stage.npz")
    stages.unpack(tmp_path / "stage.npz", tmp_path / "back.npz")
    assert (tmp_path / "stage.npz").stat().st_size < 1.1 * sum(array.size for array in shipped.arrays.values())
    images = np.random.default_rng(0).integers(256, size=(4, 12, 12, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    expected, found = (open_backbone(path)(images) for path in (shipped.path, tmp_path / "back.npz"))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)
