import json
from pathlib import Path

import numpy as np
import pytest

import metashot
from metashot import DataError, UserError
from metashot.evaluation.tally import QueryTally
from metashot.heads.catalogue import HEADS
from metashot.heads.named import NamedHead
from metashot.scoring import task_groups
from metashot.scoring.evaluator import Evaluator
from tests.data.images import samples
from tests.helpers import assert_close

LABELS = np.repeat(np.arange(5), 6)
FEATURES = np.random.default_rng(0).normal(size=(30, 4)) + np.eye(5, 4)[LABELS]
UNEVEN = [
    {"support": {"2": [12, 13, 14], "0": [0]}, "query": {"0": [1, 2, 3], "2": [15]}},
    {"support": {"1": [6], "3": [18, 19], "4": [24]}, "query": {"4": [25, 26], "1": [7, 8, 9]}},
    {"support": {"4": [28, 29], "1": [10, 11]}, "query": {"4": [24, 25], "1": [6, 7]}},
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, eagerly):
    monkeypatch.chdir(tmp_path)


def on_tasks(tasks, features=FEATURES, **more):
    Path("tasks.json").write_text(json.dumps({"tasks": tasks}), "utf-8-sig")
    plain = {"method": "simpleshot", "settings": {"transform": "UN"}}
    return metashot.evaluate(**plain, dataset=(features, LABELS), episodes="tasks.json", **more)


@pytest.mark.parametrize("data", ["features", "omniglot"])
def test_saved_tasks_give_the_same_score_on_every_task(data):
    where = {"dataset": (FEATURES, LABELS)}
    if data == "omniglot":
        where = {"dataset": "omniglot", "data_dir": samples.write_omniglot(Path("omniglot")), "split": "all"}
    drawn = metashot.evaluate(method="ridge", **where, way=2, query=2, tasks=9, imbalance=2, save_episodes="t.json")
    listed = metashot.evaluate(method="ridge", **where, episodes="t.json")
    assert len(set(drawn["per_task"])) > 1
    assert (listed["per_task"], listed["per_class"]) == (drawn["per_task"], drawn["per_class"])
    assert listed["baseline"]["per_task"] == drawn["baseline"]["per_task"]
    text = Path("t.json").read_text()
    assert ("turns" in text, str(Path.cwd()) in text) == (data == "omniglot", False)


def test_uneven_tasks_are_scored_in_their_order_as_by_hand():
    def by_hand(task):
        means = {name: FEATURES[rows].mean(0) for name, rows in task["support"].items()}
        right = [
            name == min(means, key=lambda other, row=row: np.linalg.norm(FEATURES[row] - means[other]))
            for name, rows in task["query"].items()
            for row in rows
        ]
        return 100 * np.mean(right)

    result = on_tasks(UNEVEN)
    assert result["per_task"] == pytest.approx(list(map(by_hand, UNEVEN)))
    assert [result[key] for key in ("tasks", "way", "shot", "query")] == [3, 3, 3, 3]


def test_results_pair_if_their_file_is_the_same_whatever_their_features():
    for name, tasks, features in (("a", UNEVEN, FEATURES), ("b", UNEVEN, FEATURES**3), ("c", UNEVEN[::-1], FEATURES)):
        Path(f"{name}.json").write_text(json.dumps(on_tasks(tasks, features)))
    assert len(metashot.compare("a.json", "b.json")["differences"]) == 1
    with pytest.raises(UserError, match="their tasks differ: episodes"):
        metashot.compare("a.json", "c.json")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"0": [1, 0]}, "0 is in both the support and the query"),
        ({"0": [99]}, "99 is not one of the rows of '0'"),
        ({"0": [7]}, "7 is not one of the rows of '0'"),
        ({"3": [18]}, "the class '3' has no support"),
        ({}, "it needs .* a query"),
    ],
)
def test_a_wrong_task_is_refused_with_its_number(query, message):
    with pytest.raises(DataError, match=rf"task 1 \(counted from 0\): {message}"):
        on_tasks([UNEVEN[0], UNEVEN[0] | {"query": query}])


def test_a_flag_that_the_file_would_overrule_is_refused():
    with pytest.raises(UserError, match="`shot` does not go with `episodes`"):
        on_tasks(UNEVEN, shot=5)


def test_a_repeated_task_counts_once():
    reordered = {half: dict(reversed(classes.items())) for half, classes in UNEVEN[0].items()}
    repeated, once = on_tasks([*UNEVEN, *[reordered] * 20]), on_tasks(UNEVEN)
    assert [repeated[key] for key in ("tasks", "ci95", "episodes")] == [
        once[key] for key in ("tasks", "ci95", "episodes")
    ]
    with pytest.raises(DataError, match="fewer than two distinct tasks"):
        on_tasks(UNEVEN[:1] * 50)


def test_a_copy_of_a_row_stands_for_it():
    features = FEATURES.copy()
    features[3] = features[2]
    assert on_tasks(UNEVEN, features)["tasks"] == 3
    with pytest.raises(DataError, match="3 is in both the support and the query, itself or as a copy"):
        on_tasks([{"support": {"0": [2], "1": [6]}, "query": {"0": [3]}}, *UNEVEN], features)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format_version": 2, "tasks": UNEVEN}, "newer metashot"),
        ([{"Support": [], "Query": []}], '"support".*"query"'),
    ],
)
def test_a_file_of_another_form_is_refused_with_the_cure(content, message):
    Path("other.json").write_text(json.dumps(content))
    with pytest.raises(DataError, match=message):
        metashot.evaluate(method="centroid", dataset=(FEATURES, LABELS), episodes="other.json")


def test_the_interval_over_classes_counts_only_those_that_the_tasks_use():
    random = np.random.default_rng(0)
    halves = [{str(label): (6 * label + random.permutation(6)).tolist() for label in range(3)} for _ in range(30)]
    tasks = [
        {
            "support": {name: rows[:1] for name, rows in one.items()},
            "query": {name: rows[1:] for name, rows in one.items()},
        }
        for one in halves
    ]
    assert on_tasks(tasks)["ci95_classes"] is None  # all have the same three, which say nothing of others


def all_different_tasks(random, count):
    tasks = []
    for _ in range(count):
        task = {"support": {}, "query": {}}
        for label in random.choice(8, random.integers(2, 8), replace=False):
            shot, query = random.integers(1, 7, 2)
            rows = (20 * label + random.permutation(20)).tolist()
            task["support"][str(label)], task["query"][str(label)] = rows[:shot], rows[shot : shot + query]
        tasks.append(task)
    return tasks


def eight_classes(random, with_training_classes):
    labels = np.repeat(np.arange(12 if with_training_classes else 8), 20)
    features = random.random((len(labels), 10)) + random.random((12, 10))[labels]
    np.savez("eight.npz", features=features, labels=labels, split=np.where(labels < 8, "test", "train"))


PADDED = [
    *((name, {}, True) for name in ("centroid", "simpleshot", "whitened", "matching", "ridge", "logistic")),
    *((name, {}, False) for name in ("centroid", "whitened")),
    *((name, {"balanced": False}, True) for name in ("matching", "ridge", "logistic")),
    ("logistic", {"centring": "classes", "intercept": False}, False),
    ("baseline_plus", {"epochs": 2, "rate": 0.3}, True),
    ("calibration", {"draws": 9}, True),
]


def test_every_inductive_head_takes_padding_and_is_tried_with_it():
    inductive = {name for name, head in HEADS.items() if not (head.transductive or head.trains_backbone)}
    assert {name for name, *_ in PADDED} == {name for name in inductive if not issubclass(HEADS[name], NamedHead)}
    assert all(HEADS[name].takes_padding for name in inductive)


@pytest.mark.parametrize(("name", "settings", "has_base"), PADDED)
def test_padding_changes_no_logit(name, settings, has_base, monkeypatch):
    random = np.random.default_rng(0)
    eight_classes(random, has_base)
    Path("tasks.json").write_text(json.dumps({"tasks": all_different_tasks(random, 4)}))
    heard = []
    add = QueryTally.add
    monkeypatch.setattr(QueryTally, "add", lambda *given: heard.append(given[1].logits[0]) or add(*given))
    for takes_padding in (True, False):
        monkeypatch.setattr(HEADS[name], "takes_padding", takes_padding)
        metashot.evaluate(method=name, dataset="eight.npz", episodes="tasks.json", settings=settings)
    for padded, alone in zip(heard[:4], heard[len(heard) // 2 :], strict=False):
        assert_close(padded, alone, 2e-3)


def test_any_number_of_sizes_takes_at_most_three_graphs_and_keeps_its_order(monkeypatch):
    random = np.random.default_rng(0)
    eight_classes(random, True)
    Path("tasks.json").write_text(json.dumps({"tasks": all_different_tasks(random, 40)}))
    together = metashot.evaluate(method="centroid", dataset="eight.npz", episodes="tasks.json")
    made = []
    monkeypatch.setattr(task_groups, "_NUMBERS_WORTH_A_GRAPH", 0)
    monkeypatch.setattr(task_groups, "Evaluator", lambda *given: made.append(given) or Evaluator(*given))
    divided = metashot.evaluate(method="centroid", dataset="eight.npz", episodes="tasks.json")
    assert len(made) == 3
    assert divided["per_task"] == together["per_task"]


def test_a_subclass_is_not_padded_unless_it_says_so():
    assert not type("Mine", (HEADS["ridge"],), {}).takes_padding
