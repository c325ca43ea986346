import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot.data.episodes import EpisodeBatch
from metashot.evaluation.report.diagnosis import Diagnosis
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.restoring import restored_learner
from metashot.scoring.evaluator import Scores
from tests.data.images import samples
from tests.helpers import ROOT, assert_close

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
    assert sorted(shown) == sorted(row["file"] for row in wrong if row["task"] == str(hardest))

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
