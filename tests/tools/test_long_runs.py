from dataclasses import replace

import numpy as np
import pytest

import metashot
from metashot.presets.catalogue import ALL_PRESETS
from tests.helpers import ROOT, latest
from tools.long_runs import stages
from tools.long_runs.runs import read_runs

KERNEL = "weights/model.layers.0.kernel"


def test_each_run_is_a_preset_and_waits_only_for_earlier_ones():
    runs = read_runs()
    names = [run.name for run in runs]
    assert len(set(names)) == len(names)
    for place, run in enumerate(runs):
        assert run.preset in ALL_PRESETS
        assert set(run.after) <= set(names[:place])
        assert "test" not in run.splits or run.tasks >= 2_000


def test_only_the_unfinished_runs_keep_their_weights():
    results = ROOT / "results"
    unfinished = {run.stage(results) for run in read_runs() if not run.is_finished(results)}
    assert set(results.glob("unfinished/*.npz")) <= unfinished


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
