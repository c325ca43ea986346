import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.episodes import EpisodeBatch
from metashot.evaluation.report import charts
from metashot.evaluation.report.diagnosis import Diagnosis
from metashot.evaluation.report.page import usual_range
from metashot.heads.predictor import Explanation
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.restoring import restored_learner
from metashot.scoring.evaluator import Scores
from metashot.utils.text import from_cell
from tests.classifier.photos import photo, write_photos
from tests.data.images import samples
from tests.helpers import ROOT, assert_close, random_backbone

NAMES = ["<script>alert(1)", '<img src=x onerror="alert(2)">', "long" * 30, "$\\frac{$"]

pytestmark = pytest.mark.usefixtures("elsewhere", "eagerly")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_page_agrees_with_the_predictions_and_names_stay_text(page):
    random = np.random.default_rng(0)
    for name in NAMES:
        for number in range(4):
            samples.write(
                Path("photos", name, f"{number}.png"),
                samples.png(random.integers(256, size=(16, 16, 3), dtype=np.uint8)),
            )
    files = {"report": "report.html", "predictions": "predictions.csv"}
    result = metashot.evaluate(method="centroid", dataset="photos", split="all", way=3, query=2, tasks=30, **files)
    page.goto(Path("report.html").absolute().as_uri())

    assert page.text_content(".tiles b") == f"{result['accuracy']:.2f} ± {result['ci95']:.2f}"
    assert page.locator(".note").all_text_contents() == [f"Note: {text}." for text in result["caveats"]]
    assert page.locator(".classes bdi").all_text_contents() == sorted(NAMES, key=result["per_class"].get)
    with open("predictions.csv", encoding="utf-8-sig", newline="") as file:
        wrong = [row for row in csv.DictReader(file) if row["true"] != row["predicted"]]
    true, taken, queries = page.locator("#confusions td").all_text_contents()[:3]
    pairs = Counter((row["true"], row["predicted"]) for row in wrong)
    assert int(queries.split()[0]) == pairs[true, taken] == max(pairs.values())
    hardest = int(np.argmin(result["per_task"]))
    assert page.text_content(".task h3").startswith(f"Task {hardest}:")
    shown = page.locator(".task").first.locator(".wrong").evaluate_all("all => all.map(one => one.title)")
    assert sorted(shown) == sorted(row["file"].partition("photos/")[2] for row in wrong if row["task"] == str(hardest))

    assert page.evaluate("document.images.length > 20 && [...document.images].every(image => image.naturalWidth)")
    for width in (390, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_confidence_and_confusions_leave_outliers_out():
    logits = np.log([[[0.95, 0.05], [0.25, 0.75], [0.29, 0.71], [0.5, 0.5]]])
    unused, diagnosis = np.zeros((1, 1)), Diagnosis()
    batch = EpisodeBatch(*[unused] * 9)._replace(query_labels=np.array([[0, 0, 1, -1]]), classes=np.array([[7, 3]]))
    diagnosis.add(Scores(*[unused] * 6)._replace(logits=logits, predicted=logits.argmax(-1)), batch)
    bins = diagnosis.reliability()
    np.testing.assert_allclose(bins, [[2, 1], [73, 95], [50, 100]])
    assert bins.calibration_error == pytest.approx((2 * 23 + 5) / 3)
    assert diagnosis.confusions(5) == [(7, 3, 1, 2)]


@pytest.mark.parametrize(
    ("method", "titles"),
    [("meta_sgd", ["The gate"]), ("raml", ["The gate"]), ("awgim", ["The attention"]), ("leo", [])],
)
def test_a_method_explains_each_query_by_its_gate_or_its_attention(method, titles):
    checkpoint = Checkpoint.load(ROOT / f"tests/stored/{method}_v1.npz")
    task = np.load(ROOT / f"tests/stored/{method}_v1_task.npz")
    halves = map(tf.constant, (task["support"], task["labels"], task["query"]))
    explanations = restored_learner(checkpoint, None).explain(*halves, checkpoint.run.settings.way)
    assert [one.title for one in explanations] == titles
    for _, _, values, columns in explanations:
        assert values.shape[:2] == task["query"].shape[:2]
        assert 0 < np.min(values) < np.max(values) < 1
        if not columns:
            assert_close(np.sum(values, -1), np.ones(values.shape[:2]), 1e-5)


def test_a_runs_page_has_its_gate_and_its_marks():
    metashot.evaluate(ROOT / "tests/stored/meta_sgd_v1.npz", tasks=2, outliers=1, report="report.html")
    text = Path("report.html").read_text()
    assert "<h2>The gate</h2>" in text
    assert re.search(r"accuracy \(%\) — short run", text)


def opened(page, **asked):
    result = metashot.evaluate(report="report.html", **asked)
    page.goto(Path("report.html").absolute().as_uri())
    return result


def test_each_mistake_shows_the_class_that_it_was_taken_for_and_no_row_lacks_one(page):
    opened(page, method="centroid", dataset="glyphs", way=20, query=1, tasks=3, predictions="predictions.csv")
    with open("predictions.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for task in page.locator(".task").all():
        number = re.search(r"\d+", task.locator("h3").text_content())[0]
        taken_for = {row["file"]: from_cell(row["predicted"]) for row in rows if row["task"] == number}
        for mistake in task.locator(".wrong").all():
            assert mistake.locator("figcaption bdi").text_content() == taken_for[mistake.get_attribute("title")]
            assert mistake.locator("img").count() == 2
    assert 0 < page.locator(".rows").count() == page.locator(".rows:has(.wrong)").count()


def write_clusters(path, distance):
    labels = np.repeat(np.arange(6), 20)
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(
        path, features=distance * np.eye(6)[labels] + np.random.default_rng(0).normal(size=(120, 6)), labels=labels
    )
    return str(Path(path).absolute())


def test_the_heading_tells_apart_the_data_the_seed_and_the_settings(page):
    first, second = write_clusters("first.npz", 1), write_clusters("second.npz", 1)
    headings = []
    for asked in ({}, {"dataset": second}, {"seed": 1}, {"settings": {"penalty": 3}}):
        opened(page, **{"method": "ridge", "dataset": first, "tasks": 2} | asked)
        headings.append(page.text_content("h1").partition(", result")[0])
    assert headings == [
        "ridge on first.npz seed 0",
        "ridge on second.npz seed 0",
        "ridge on first.npz seed 1",
        "ridge on first.npz penalty=3, seed 0",
    ]


def test_a_head_that_is_always_right_is_not_called_unreliable(page):
    opened(page, method="centroid", dataset=write_clusters("easy.npz", 50), tasks=4)
    assert page.text_content("#spread") == "Every task scores 100%."
    assert "Reliability" not in page.text_content("body")
    assert page.locator(".task").count() == 0


@pytest.mark.parametrize(
    ("per_task", "sentence"),
    [
        ([0.0, 100.0], "The tasks score from 0 to 100%."),
        ([100.0] * 3, "Every task scores 100%."),
        ([0.0, *[50.5] * 18, 100.0], "At least nine tasks in ten score from 50 to 51%."),
    ],
)
def test_the_spread_is_true_and_on_an_axis_from_0_to_100(per_task, sentence, monkeypatch):
    monkeypatch.setattr(charts, "_image", lambda axes: axes)
    assert usual_range(per_task) == sentence
    axes = charts.spread(per_task)
    assert axes.get_xlim() == (0, 100)
    assert sum(bar.get_height() for bar in axes.patches) == len(per_task)


def test_a_heat_map_spreads_small_differences_over_its_whole_scale(monkeypatch):
    monkeypatch.setattr(charts, "_image", lambda axes: axes)
    values = 0.2 + 1e-4 * np.random.default_rng(0).normal(size=(1, 10, 5))
    (image,) = charts.heat_map(Explanation("", "", values), np.arange(5), np.arange(10) // 2).images
    assert np.ptp(image.norm(image.get_array())) > 0.8


def test_a_runs_explanation_is_of_a_task_whose_classes_are_named(page):
    result = opened(page, ckpt=ROOT / "tests/stored/meta_sgd_v1.npz", tasks=3)
    assert f"This is task {np.argmin(result['per_task'])}, the hardest" in page.text_content("body")
    named = page.locator(".legend bdi").all_text_contents()
    assert len(named) == result["way"]
    assert set(page.locator(".task").first.locator("p bdi").all_text_contents()) <= set(named)
    assert "Reliability" in page.text_content("body")


def test_a_page_has_no_path_of_this_machine(tmp_path):
    photos = write_photos(tmp_path / "private/photos")
    samples.write(photos / "dog/9.png", samples.png(photo(0, 9)))
    random_backbone(channels=3).save(tmp_path / "private/backbone.npz")
    (tmp_path / "private/photos/cat/copy.png").write_bytes((photos / "cat/0.png").read_bytes())
    asked = {"split": "all", "way": 3, "query": 2, "tasks": 30, "report": "report.html"}
    metashot.evaluate(method="matching", dataset=photos, backbone=tmp_path / "private/backbone.npz", **asked)
    text = Path("report.html").read_text()
    assert "matching on photos" in text
    assert re.search(r'title="(cat|dog)/\d.png"', text)
    assert "private" not in text
