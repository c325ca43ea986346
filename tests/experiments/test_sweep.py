import json
from pathlib import Path

import numpy as np
import pytest

import metashot
from metashot import UserError
from metashot.experiments import runner
from metashot.experiments.sweep import Sweep
from metashot.utils.errors import Diverged
from tests.helpers import TINY, latest

pytestmark = pytest.mark.usefixtures("eagerly")


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ['base = "awgim_plus_mini_1shot"', *(f"{name} = {value}" for name, value in TINY.items())]
    Path("mine.toml").write_text("\r\n".join(lines), "utf-8-sig")
    return "mine.toml"


def test_a_killed_sweep_repeats_nothing_and_tests_only_its_winner_once(mine, data_dir, monkeypatch):
    train, evaluate, done = runner.train, runner.evaluate, []

    def train_unless(training):
        rate = training.settings.learning_rate
        done.append(rate)
        if rate == 9:
            raise Diverged("the loss is NaN")
        if done == [0.001, "val", 9, 0.3]:
            raise KeyboardInterrupt
        train(training)

    monkeypatch.setattr(runner, "train", train_unless)
    monkeypatch.setattr(runner, "evaluate", lambda asked: done.append(asked.split) or evaluate(asked))

    def sweep():
        grid = {"learning_rate": ["0.001", "1e-3", "9", "0.3"]}
        return Sweep(grid, Path("out"), mine, data_dir=data_dir, steps=2, tasks=8)

    with pytest.raises(KeyboardInterrupt):
        sweep().run()
    assert "learning_rate=0.001" not in " ".join(sweep().commands())
    record = sweep().run()
    assert sweep().run() == record == json.loads(Path("out/sweep.json").read_text())
    assert done == [0.001, "val", 9, 0.3, 0.3, "val", "test"]
    first, diverged, last = record["trials"]
    assert (diverged["validation"], diverged["diverged"]) == (None, "the loss is NaN")
    assert record["best"] == max(first, last, key=lambda trial: trial["validation"]["accuracy"])
    assert record["test"]["settings"]["learning_rate"] == record["best"]["settings"]["learning_rate"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"shot": [1, 5]}, "changes the validation tasks"),
        ({"seed": [1, 2]}, "would choose luck"),
        ({"learning_rate": [1]}, "nothing to sweep"),
        ({"learning_rate": [1, "fast"]}, "Give a number"),
        ({"train_on_val": [False, True]}, "cannot train on them"),
    ],
)
def test_a_grid_that_cannot_be_judged_is_refused_before_any_work(grid, message, mine):
    with pytest.raises(UserError, match=message):
        Sweep(grid, Path("out"), mine)
    assert not Path("out").exists()


def test_a_settings_file_names_its_run_and_yields_to_arguments(mine, data_dir):
    run = metashot.train(mine, data_dir=data_dir, steps=1, settings={"query": 3})
    stored = latest(run).run
    assert (run, stored.preset) == (Path("runs/mine-query=3"), "awgim_plus_mini_1shot")
    assert (stored.settings.way, stored.settings.query) == (3, 3)
    for text, message in (("way = 3", "names no preset"), ("base =", "line 1"), ('base = "x"\nway = [2]', "sweep")):
        Path(mine).write_text(text + "\n")
        with pytest.raises(UserError, match=message):
            metashot.train(mine)


def test_the_marks_of_its_validation_figures_reach_its_table(tmp_path, capsys):
    labels = np.repeat(np.arange(15), 16)
    split = np.array(["train", "val", "test"])[labels // 5]
    features = np.random.default_rng(0).normal(size=(240, 4))
    np.savez(tmp_path / "f.npz", features=features, labels=labels, split=split, trained_on=np.arange(10))
    flags = [f"--set=dataset={tmp_path}/f.npz", "--set=penalty=0.1,1", "--tasks=2", f"--workdir={tmp_path}/sweep"]
    assert metashot.main(["sweep", "--method=ridge", *flags]) == 0
    assert capsys.readouterr().out.count("(leak)") == 2
    assert [trial["marks"] for trial in json.loads((tmp_path / "sweep/sweep.json").read_text())["trials"]] == [
        ["leak"]
    ] * 2


def test_a_short_sweep_may_anneal_over_its_own_steps(data_dir, tmp_path):
    grid = {"anneal_steps": [20], "learning_rate": [0.001, 0.003]}
    sweep = Sweep(config="awgim_mini_1shot", grid=grid, steps=20, workdir=tmp_path, data_dir=data_dir)
    assert [" --steps=20 " in line for line in sweep.commands()] == [True, True]
