"""Only evidence removes a mark, and the default tasks do not flatter."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import metashot
from metashot.evaluation.caveats import as_notes
from metashot.experiments.benchmark import Benchmark
from metashot.utils.files import read_archive, write_archive

LABELS = np.repeat(np.arange(15), 16)
FEATURES = np.random.default_rng(0).normal(size=(240, 4))
SPLIT = np.array(["train", "val", "test"])[LABELS // 5]
NAMES = np.array([f"Dog_{number}" for number in range(15)])


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kinds(dataset, run=None):
    return metashot.evaluate(run, method=None if run else "centroid", dataset=dataset, tasks=2)["caveat_kinds"]


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize(
    ("labels", "trained_on", "expected"),
    [
        (LABELS, NAMES, ["may_leak"]),
        (LABELS, "imagenet", ["may_leak"]),
        (NAMES[LABELS], np.char.lower(NAMES), ["leak"]),
        (NAMES[LABELS], np.char.add(NAMES, "\n"), ["leak"]),
        (NAMES[LABELS], [f"dog {number:02}" for number in range(5)], []),
        (LABELS, np.arange(5), []),
    ],
)
def test_trained_on_counts_only_where_it_can_be_compared_with_the_labels(labels, trained_on, expected):
    np.savez("f.npz", features=FEATURES, labels=labels, split=SPLIT, trained_on=trained_on)
    assert kinds("f.npz") == expected


@pytest.mark.usefixtures("eagerly")
def test_the_lists_of_several_files_add_up():
    Path("set").mkdir()
    np.savez("set/train.npz", features=FEATURES[:80], labels=LABELS[:80], trained_on=np.arange(15))
    np.savez("set/test.npz", features=FEATURES[160:], labels=LABELS[160:], trained_on=np.arange(5))
    assert kinds("set") == ["leak"]


@pytest.mark.usefixtures("eagerly")
def test_the_rows_that_chose_a_checkpoint_keep_their_mark_under_other_names():
    np.savez("f.npz", features=FEATURES, labels=LABELS, split=SPLIT)
    run = metashot.train("centroid_mini_1shot", settings={"dataset": "f.npz", "validation_tasks": 2})
    for split in ("val", "test"):
        renamed = FEATURES[split == SPLIT], 100 + LABELS[split == SPLIT]
        assert ("chosen_on_scored" in kinds(renamed, run)) == (split == "val")


@pytest.mark.usefixtures("eagerly")
def test_a_run_that_took_unlabelled_rows_for_a_class_still_scores_and_says_so():
    """As 0.2 stored it: the class that is here called `other` was -1."""
    labels = np.where(np.arange(240) < 16, "other", LABELS)
    shape = {"dataset": "f.npz", "way": 3, "validation_tasks": 2}
    np.savez("f.npz", features=FEATURES, labels=labels, split=SPLIT)
    run = metashot.train("centroid_mini_1shot", settings=shape)
    for path in Path(run).glob("checkpoints/*.npz"):
        record, arrays = read_archive(path)
        record["data"]["splits"]["train"]["class_names"][-1] = "-1"
        write_archive(path, record, arrays)
    np.savez("f.npz", features=FEATURES, labels=np.char.replace(labels, "other", "-1"), split=SPLIT)
    assert "read_differently" in metashot.evaluate(run, tasks=2)["caveat_kinds"]


def test_fixed_features_get_10000_tasks_and_pixels_600():
    assert metashot.evaluate(method="centroid", dataset=(FEATURES, LABELS))["tasks"] == 10_000
    assert metashot.evaluate(method="centroid", dataset="glyphs", settings={"image_size": 16})["tasks"] == 600
    table = Benchmark(["centroid"], ["glyphs_features"], (), [1], [None], 1, Path("table"))
    assert (table.tasks, replace(table, datasets=["glyphs"], tasks=None).tasks) == (10_000, 600)


def test_a_note_names_its_rows_or_else_the_few_that_it_leaves_out():
    said = {"a": ["short", "leak"], "b": ["short", "leak", "tuned"], "c": ["short", "leak"], "d": ["short"]}
    assert as_notes(said.items()) == ["All rows: short.", "All rows but d: leak.", "b: tuned."]
