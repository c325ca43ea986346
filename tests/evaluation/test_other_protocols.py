"""Meta-Dataset's tasks, and all-way ones."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import metashot
from metashot import DataError, UserError
from metashot.cli.main import main
from metashot.data import all_way
from metashot.data.meta_dataset import draw_sizes
from metashot.evaluation.tally import QueryTally
from tests.classifier.photos import write_photos
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("eagerly")
SMALL = {"dataset": "glyphs_features", "validation_tasks": 2, "batch_size": 2}
CLASSES = ("cat", "dog", "owl")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def heard(monkeypatch):
    """The batches that were scored."""
    batches = []
    add = QueryTally.add
    monkeypatch.setattr(QueryTally, "add", lambda *given: batches.append(given[2]) or add(*given))
    return batches


def features(path, labels, split):
    random = np.random.default_rng(0)
    rows = random.normal(size=(labels.max() + 1, 8))[labels] + random.normal(size=(len(labels), 8))
    np.savez(path, features=rows, labels=labels, split=split)
    return rows


def test_meta_datasets_sizes_keep_their_limits_and_reach_them():
    random = np.random.RandomState(0)
    class_sizes = np.r_[np.full(79, 600), 7]
    drawn = [draw_sizes(class_sizes, random) for _ in range(1000)]
    assert {len(set(one.classes)) for one in drawn} == set(range(5, 51))
    assert {one.queries for one in drawn} == {3, 10}
    assert 490 < max(one.shots.sum() for one in drawn) <= 500
    assert all(one.shots.min() >= 1 and np.all(one.shots + one.queries <= class_sizes[one.classes]) for one in drawn)


def test_meta_datasets_tasks_never_change_and_are_the_same_in_every_command(heard):
    labels = np.repeat(np.arange(14), 30)
    features("mine.npz", labels, np.where(labels < 8, "test", "val"))
    asked = {"dataset": "mine.npz", "sampler": "meta_dataset"}
    result = metashot.evaluate(method="centroid", tasks=4, save_episodes="tasks.json", **asked)
    assert [batch.support.shape[1] for batch in heard] == [23, 48, 100, 38]
    assert all(not set(batch.support_rows[0]) & set(batch.query_rows[0]) for batch in heard)
    assert (
        metashot.evaluate(method="centroid", dataset="mine.npz", episodes="tasks.json")["per_task"]
        == result["per_task"]
    )
    tuned = metashot.evaluate(method="whitened", tasks=2, tune=True, **asked)
    assert tuned["baseline"]["per_task"] == result["per_task"][:2]
    for name, one in (("a.json", result), ("b.json", tuned)):
        Path(name).write_text(json.dumps(one))
    assert metashot.compare("a.json", "b.json")["tasks"] == 2
    for chosen in ({"sampler": "meta_dataset", "tasks": 4}, {"episodes": "tasks.json"}):
        (cell,) = metashot.benchmark(["centroid"], datasets=["mine.npz"], **chosen)
        assert cell["accuracy"] == pytest.approx(result["accuracy"], abs=1e-3)


def test_runs_are_compared_on_meta_datasets_tasks_and_on_those_of_a_file():
    runs = [metashot.train("awgim_plus_mini_1shot", steps=1, seed=seed, settings=SMALL) for seed in (0, 1)]
    result = metashot.evaluate(runs[0], sampler="meta_dataset", tasks=2, save_episodes="tasks.json")
    for chosen in ({"sampler": "meta_dataset", "tasks": 2}, {"episodes": "tasks.json"}):
        assert metashot.compare(*runs, **chosen)["runs"][0]["accuracy"] == pytest.approx(result["accuracy"])


def test_a_fixed_way_is_refused_before_any_work(refused):
    run = ROOT / "tests/stored/meta_sgd_v1.npz"
    for command in (
        ["evaluate", f"--ckpt={run}", "--data_dir=nowhere"],
        ["compare", run, run],
        ["benchmark", "--methods=centroid,aml_glyphs", "--datasets=glyphs"],
    ):
        assert "one unit for each" in refused(*command, "--sampler=meta_dataset")
    assert not Path("runs").exists()
    with pytest.raises(UserError, match="`shot` does not go with `sampler`"):
        metashot.evaluate(run, sampler="meta_dataset", shot=5)


def two_folders():
    write_photos(Path("set/train"), dict.fromkeys(CLASSES, 4))
    write_photos(Path("set/test"), dict(zip(CLASSES, (3, 2, 1), strict=True)), first=10)
    return "set"


def listed():
    two_folders()
    with open("set/photos.csv", "w", newline="") as file:
        rows = [(path.relative_to("set"), path.parent.name, path.parts[1]) for path in Path("set").rglob("*.png")]
        csv.writer(file, delimiter=";").writerows([("Path", "Label", "Split"), *rows])
    return "set/photos.csv"


def coops_folder():
    write_photos(Path("set/2750"), dict.fromkeys(CLASSES, 4))
    write_photos(Path("set/2750"), dict(zip(CLASSES, (3, 2, 1), strict=True)), first=10)
    parts = {"train": [], "val": [], "test": []}
    for path in sorted(Path("set/2750").rglob("*.png")):
        entry = [f"{path.parent.name}/{path.name}", CLASSES.index(path.parent.name), path.parent.name]
        parts["train" if int(path.stem) < 10 else "test"].append(entry)
    Path("set/split_zhou_Mine.json").write_text(json.dumps(parts, indent=4))
    return "set"


def coops_file():
    return coops_folder() + "/split_zhou_Mine.json"


@pytest.mark.parametrize("form", [two_folders, listed, coops_folder, coops_file])
def test_all_way_draws_shots_from_the_train_part_and_scores_the_whole_test_part(form, refused, heard):
    dataset = form()
    assert "--all_way" in refused("evaluate", "--method=centroid", f"--dataset={dataset}")
    flags = ["--all_way", "--shot=2", "--json=result.json", "--predictions=predictions.csv", "--report=report.html"]
    assert main(["evaluate", "--method=centroid", f"--dataset={dataset}", *flags]) == 0
    result = json.loads(Path("result.json").read_text())
    assert (result["all_way"], result["way"], result["shot"], result["per_task"]) == (True, 3, 2, [100] * 3)
    with open("predictions.csv", encoding="utf-8-sig") as file:
        asked = Counter((row["true"], Path(row["file"]).stem) for row in csv.DictReader(file))
    assert asked == dict.fromkeys(
        [("cat", "10"), ("cat", "11"), ("cat", "12"), ("dog", "10"), ("dog", "11"), ("owl", "10")], 3
    )
    assert all(not set(batch.support_rows[0]) & set(batch.query_rows[0]) for batch in heard)
    assert len({batch.support_rows.tobytes() for batch in heard}) > 1


@pytest.mark.parametrize("kept_whole", [0, 10_000])
def test_all_way_sees_no_train_row_but_its_support_and_has_an_interval_for_three_draws(kept_whole, heard, monkeypatch):
    monkeypatch.setattr(all_way, "_ROWS_KEPT_WHOLE", kept_whole)
    labels = np.tile(np.arange(4), 30)
    rows = features("mine.npz", labels, np.repeat(["train", "test"], [80, 40]))
    asked = {"method": "centroid", "dataset": "mine.npz", "all_way": True, "shot": 2}
    result = metashot.evaluate(**asked)
    assert result["ci95"] == pytest.approx(4.3027 * np.std(result["per_task"], ddof=1) / np.sqrt(3), rel=1e-3)
    for batch in heard:
        for half, own_labels in ((batch.support, batch.support_labels), (batch.query, batch.query_labels)):
            places = [np.abs(rows - row).sum(1).argmin() for row in half[0]]
            assert labels[places].tolist() == own_labels[0].tolist()
            assert sorted(places) == list(range(80, 120)) if half is batch.query else max(places) < 80
    is_unused = np.abs(rows[:, None] - np.concatenate([batch.support[0] for batch in heard])).sum(2).min(1) > 1e-3
    rows[:80][is_unused[:80]] += 50
    np.savez("mine.npz", features=rows, labels=labels, split=np.repeat(["train", "test"], [80, 40]))
    assert metashot.evaluate(**asked)["per_task"] == result["per_task"]


def test_all_way_tunes_on_spare_train_rows_and_names_what_it_lacks(heard):
    labels = np.tile(np.arange(4), 10)
    rows = features("mine.npz", labels, np.repeat(["train", "test"], 20))
    asked = {"method": "whitened", "dataset": "mine.npz", "all_way": True}
    metashot.evaluate(shot=2, tune=True, **asked)
    validated = np.concatenate([heard[0].support[0], heard[0].query[0]])
    assert sorted(np.abs(rows - row).sum(1).argmin() for row in validated) == list(range(20))
    with pytest.raises(DataError, match="have under 6 rows"):
        metashot.evaluate(shot=6, **asked)
    with pytest.raises(DataError, match="splits have classes of their own"):
        metashot.evaluate(method="centroid", dataset="glyphs_features", all_way=True)
