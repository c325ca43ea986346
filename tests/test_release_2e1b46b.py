"""What the release at 2e1b46b stored must open whole, and give what it gave. Never rewrite these files."""

import json
import shutil

import keras
import numpy as np
import pytest

import metashot
from metashot.evaluation.result import Result
from metashot.experiments.sweep import laid_out
from tests.helpers import ROOT, assert_close, latest

pytestmark = pytest.mark.usefixtures("eagerly")
STORED = ROOT / "tests" / "stored" / "2e1b46b"
FEATURES = STORED / "features.npz"
DATA = {"from_toml": FEATURES, "leo": FEATURES, "on_onnx": None, "reading": None}


def stored(name):
    return json.loads((STORED / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", DATA)
def test_a_run_resumes_and_stays_a_short_run(name, tmp_path):
    before = latest(STORED / name)
    run = metashot.train(workdir=shutil.copytree(STORED / name, tmp_path / name), steps=3, data_dir=DATA[name])
    resumed = latest(run)
    assert resumed.progress.validations[:-1] == before.progress.validations
    assert resumed.arrays.keys() == before.arrays.keys()
    assert metashot.evaluate(run, tasks=2)["short_run"]


@pytest.mark.parametrize("name", ["from_toml", "on_onnx"])
def test_a_run_scores_the_same(name):
    result = metashot.evaluate(STORED / name, tasks=6, data_dir=DATA[name])
    assert result["per_task"] == stored(name)["per_task"]
    assert result["baseline"]["per_task"] == stored(name)["baseline"]["per_task"]


@pytest.mark.parametrize("name", ["from_toml", "leo"])
def test_a_keras_file_gives_its_logits(name):
    expected = np.load(STORED / "expected.npz")
    task = expected["features"][:, :3], np.array([[0, 1, 2]]), expected["features"][:, 3:]
    assert_close(keras.saving.load_model(STORED / f"{name}.keras")(task), expected[name], 1e-4)


def test_a_file_of_tasks_scores_the_same_and_pairs_with_its_result(tmp_path):
    result = metashot.evaluate(method="ridge", dataset=FEATURES, episodes=STORED / "tasks.json")
    (tmp_path / "now.json").write_text(json.dumps(result))
    assert result["per_task"] == stored("on_tasks")["per_task"]
    assert metashot.compare(STORED / "on_tasks.json", tmp_path / "now.json")["differences"][0]["difference"] == 0


def test_a_sweep_opens_and_runs_again_to_the_same_scores(tmp_path):
    before = stored("sweep/sweep")
    assert Result.from_json(before["test"]).method == "ridge"
    assert [row[0] for row in laid_out(before)[1][0].rows] == ["0.1", "10.0"]
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    flags = [f"--set=dataset={FEATURES}", "--set=way=3", "--set=query=2", "--set=penalty=0.1,10", "--tasks=6"]
    assert metashot.main(["sweep", "--method=ridge", *flags, f"--workdir={folder}"]) == 0
    after = json.loads((folder / "sweep.json").read_bytes())
    for now, then in zip(after["trials"], before["trials"], strict=True):
        wider = pytest.approx(then["validation"]["ci95"] * 2.570582 / 1.96)  # six tasks now take Student's t
        assert now["validation"] == then["validation"] | {"ci95": wider}


def test_an_export_gives_its_probabilities_and_its_rejections():
    expected = np.load(STORED / "expected.npz")
    classifier = metashot.Classifier.load(STORED / "export")
    queries = list(expected["images"][0, 6:])
    assert_close(classifier.predict_proba(queries), expected["export"], 1e-3)
    assert classifier.predict(queries).tolist() == expected["export_labels"].tolist()


def test_the_export_of_a_run_on_uneven_shots_keeps_its_probabilities_when_it_is_saved_again(tmp_path):
    images = list(np.load(STORED / "expected.npz")["images"][0])
    expected = np.load(STORED / "export_uneven.npz")["probabilities"]
    metashot.Classifier.load(STORED / "export_uneven").save(tmp_path / "again", keep_photos=True)
    for export in (STORED / "export_uneven", tmp_path / "again"):
        assert_close(metashot.Classifier.load(export).predict_proba(images[6:]), expected, 1e-4)
    anew = metashot.Classifier(ckpt=STORED.parent / "eaa8ae3/aml").fit(images[:6], list("abcccc"))
    assert anew.predict_proba(images[6:])[:, 2].mean() < expected[:, 2].mean() - 1e-3
