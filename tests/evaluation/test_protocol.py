"""The protocol cannot be cheated by accident, and what qualifies a figure is marked."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import metashot
from metashot import UserError
from metashot.heads.centroid import Centroid
from metashot.presets.catalogue import PRESETS
from metashot.presets.overrides import override
from metashot.runs.checkpoint import Run
from metashot.utils.files import read_archive, write_archive
from metashot.utils.statistics import ci95_over_groups
from tests.data.images.samples import write, write_classes
from tests.helpers import latest, own_register, write_features

pytestmark = [pytest.mark.usefixtures("eagerly"), pytest.mark.xdist_group("protocol")]
NAMES = {"train": list("abcd"), "val": list("efg"), "test": list("hij")}
SMALL = {"dataset": "folder", "way": 2, "query": 1, "image_size": 16, "filters": 2, "validation_tasks": 2}


@pytest.fixture
def score(data_dir):
    def run(method, **options):
        return metashot.evaluate(
            method=method, dataset="mini_features", **{"data_dir": data_dir, "tasks": 20} | options
        )

    with own_register():
        yield run


def test_a_head_that_knows_where_each_class_would_stand_or_reads_the_labels_scores_chance(score):
    @metashot.register
    class ByPlace(metashot.Head):
        name = "by_place"
        transductive = True

        def logits(self, episodes, way):
            by_place = tf.one_hot(tf.range(episodes.query.shape[1]) // 15, way)
            return by_place + 0.5 * tf.one_hot(episodes.query_labels, way)

    @metashot.register
    class ByLabel(ByPlace):
        name = "by_label"

        def logits(self, episodes, way):
            return tf.one_hot(episodes.query_labels, way)

    assert [score(name)["accuracy"] for name in ("by_place", "by_label")] == pytest.approx([20, 20], abs=4)


def test_a_false_claim_to_be_inductive_is_refused(score):
    @metashot.register
    class Peeking(Centroid):
        name = "peeking"

        def predict(self, adapted, query):
            return super().predict(adapted, query - tf.reduce_mean(query, 1, keepdims=True))

    with pytest.raises(UserError, match="says that it is inductive"):
        score("peeking")
    Peeking.transductive = True
    assert score("peeking")["transductive"]


@pytest.mark.parametrize("method", ["ridge", "baseline_plus"])
def test_features_of_any_scale_or_offset_score_as_ordinary_ones(method, score, tmp_path):
    def on(name, change):
        write_features(tmp_path / name, lambda content: content | {"embeddings": change(content["embeddings"])})
        settings = {"epochs": 10, "rate": 1} if method == "baseline_plus" else {}
        return score(method, data_dir=tmp_path / name, settings=settings)

    plain = on("plain", lambda rows: rows)
    assert (plain["accuracy"] > 50, "rescaled" in plain["caveat_kinds"]) == (True, False)
    for result in (on("tiny", lambda rows: rows * 1e-7), on("offset", lambda rows: rows + 1000)):
        assert (result["accuracy"] > plain["accuracy"] - 6, "rescaled" in result["caveat_kinds"]) == (True, True)


def test_under_imbalance_tim_has_the_weights_of_that_protocols_authors(score):
    used = score("tim", imbalance=2, tasks=2, settings={"steps": 1, "query_weight": 0.5})["settings"]
    assert (used["support_weight"], used["query_weight"]) == (1, 0.5)


def test_classes_that_an_extractor_saw_or_that_chose_the_settings_are_marked_everywhere(score, data_dir, tmp_path):
    stated = {"extractor": "mine", "trained_on": [f"train{number}" for number in range(6)]}
    write(data_dir / "embeddings/miniImageNet/center/provenance.json", json.dumps(stated).encode())
    kinds = {split: score("centroid", split=split, tasks=2)["caveat_kinds"] for split in ("test", "train", "all")}
    assert ["leak" in found for found in kinds.values()] == [False, True, True]
    assert "chosen_on_scored" in score("simpleshot", split="val", tune=True, tasks=2)["caveat_kinds"]
    asked = {"datasets": ["mini_features"], "data_dir": data_dir, "split": "train", "shots": [1], "tasks": 2}
    (cell,) = metashot.benchmark(["centroid"], workdir=tmp_path / "table", **asked)
    assert "leak" in cell["marks"]
    for kind in ("md", "tex", "csv"):
        assert "trained on 6 of the train classes" in (tmp_path / f"table/benchmark.{kind}").read_text()


def test_a_few_steps_of_a_huge_batch_are_a_short_run():
    settings = override(PRESETS["aml_glyphs"], {"batch_size": 4096})
    assert [caveat.kind for caveat in Run("aml_glyphs", settings, {}, "").shortfall(4)] == ["short_run"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    for split, names in NAMES.items():
        write_classes(root / "data" / split, names, 3)
    tf.config.run_functions_eagerly(True)
    run = metashot.train(
        "protonet_mini_1shot", workdir=root / "run", data_dir=root / "data", steps=1, batch_size=1, settings=SMALL
    )
    tf.config.run_functions_eagerly(False)
    return run


def test_a_runs_training_images_are_known_under_other_names(trained, tmp_path):
    for name in NAMES["train"]:
        shutil.copytree(trained.with_name("data") / "train" / name, tmp_path / "test" / f"new {name}")
    other = {"dataset": "folder", "data_dir": tmp_path, "tasks": 2}
    assert metashot.evaluate(trained, **other)["caveat_kinds"] == ["short_run", "other_data", "leak"]
    assert "leak" in metashot.evaluate(method="centroid", backbone=trained, way=2, query=1, **other)["caveat_kinds"]
    assert metashot.evaluate(trained, tasks=2)["caveat_kinds"] == ["short_run"]


@pytest.mark.parametrize("options", [{}, {"method": "centroid"}, {"split": "all"}])
def test_a_run_refuses_other_data_however_it_is_scored(trained, options, tmp_path):
    for split, names in NAMES.items():
        write_classes(tmp_path / split, [name * 2 for name in names], 3)
    with pytest.raises(UserError, match="was trained on other data"):
        metashot.evaluate(trained, data_dir=tmp_path, **options)


def test_flags_that_would_have_no_effect_are_refused(trained, data_dir, tmp_path, refused):
    stored = Path(__file__).parents[1] / "stored/eaa8ae3"
    files = stored / "aml.json", stored / "raml.json"
    for flag in ("--inductive", "--shot=5", "--split=val", "--tasks=50"):
        assert "would have no effect" in refused("compare", *files, flag)
    table = ["benchmark", f"--workdir={tmp_path}", "--backbones=nowhere"]
    assert "hold features" in refused(*table, "--methods=centroid", "--datasets=mini_features")
    assert "keeps its own" in refused(*table, f"--methods={trained}", "--datasets=glyphs")


def as_of_an_earlier_release(trained, tmp_path, change=lambda data: data):
    """Version 1 of the format, on a copy of the data that the test may change."""
    data = shutil.copytree(trained.with_name("data"), tmp_path / "data")
    record, arrays = read_archive(latest(trained).path)
    kept = {name: record[name] for name in ("method", "preset", "settings", "progress")}
    old = kept | {"format_version": 1, "data": change(record["data"]), "data_dir": str(data)}
    write_archive(tmp_path / "run/checkpoints/latest.npz", old, arrays)
    return tmp_path / "run", data


def test_an_earlier_run_whose_data_is_now_read_differently_scores_and_resumes_with_a_caveat(trained, tmp_path):
    run, data = as_of_an_earlier_release(trained, tmp_path)
    (data / "train/a").rename(data / "test/a")  # as when a list was misread, and a test class was trained on
    assert metashot.evaluate(run, tasks=2)["caveat_kinds"] == ["short_run", "read_differently", "leak"]
    metashot.train(workdir=run, steps=2)
    assert metashot.evaluate(run, tasks=2)["caveat_kinds"] == ["short_run", "read_differently", "leak"]


def test_a_run_of_the_first_release_keeps_its_classes_whatever_lists_lie_beside_them(trained, tmp_path):
    run, data = as_of_an_earlier_release(
        trained, tmp_path, lambda old: {k: old[k] for k in old.keys() - {"class_split"}}
    )
    for folder in list(data.glob("*/*")):
        folder.rename(data / folder.name)
    write(data / "test.txt", b"a\nb\n")
    result = metashot.evaluate(run, tasks=2)
    assert (list(result["per_class"]) and result["data"]["splits"]) == latest(trained).run.data["splits"]


def test_best_is_chosen_only_among_validations_on_the_same_tasks(train_toy):
    run = train_toy(steps=4, validation_tasks=2)
    progress = latest(metashot.train(workdir=run, steps=8, settings={"validation_tasks": 30})).progress
    assert [one["step"] for one in progress.validations] == [4, 4, 8]
    assert progress.best == max(progress.validations[1:], key=lambda one: one["accuracy"])
    assert metashot.evaluate(run, split="val", tasks=30)["accuracy"] == pytest.approx(progress.best["accuracy"])


def nearest_mean_on_drawn_classes(random, classes, tasks, way=5, images=16):
    """Each task's accuracy at one shot, and its classes. The classes differ in their spread as well as their mean."""
    spreads = random.uniform(0.4, 1.2, (classes, 1, 1))
    rows = random.normal(size=(classes, 1, 4)) + spreads * random.normal(size=(classes, images, 4))
    members = np.argpartition(random.random((tasks, classes)), way)[:, :way]
    drawn = rows[members[..., None], (random.integers(images, size=(tasks, way, 1)) + np.arange(6)) % images]
    distances = np.square(drawn[:, :, 1:, None] - drawn[:, None, None, :, 0]).sum(-1)
    return 100 * (distances.argmin(-1) == np.arange(way)[:, None]).mean((1, 2)), members


@pytest.mark.parametrize("classes", [20, 423])
def test_the_interval_over_classes_covers_the_truth_in_about_95_percent_of_draws(classes):
    random = np.random.default_rng(0)
    draws = [nearest_mean_on_drawn_classes(random, classes, 600) for _ in range(250)]
    errors = np.array([scores.mean() for scores, _ in draws])
    errors = np.abs(errors - errors.mean())
    assert 0.91 <= np.mean(errors <= [ci95_over_groups(*draw, classes) for draw in draws]) <= 0.985
    assert np.mean(errors <= [1.96 * scores.std() / 600**0.5 for scores, _ in draws]) < 0.85
    assert ci95_over_groups(*nearest_mean_on_drawn_classes(random, 6, 600), 6) is None
