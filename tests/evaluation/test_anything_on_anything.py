import csv
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import metashot
from metashot import UserError
from metashot.data.episodes import EpisodeSource
from metashot.data.protocol import Protocol
from metashot.data.tasks import TaskShape
from metashot.utils.statistics import auroc
from tests.classifier.photos import write_photos
from tests.helpers import ROOT, TINY, latest, numbered_set, random_backbone, users_model

pytestmark = pytest.mark.usefixtures("eagerly")
STORED = ROOT / "tests/stored"
SMALL = {"tasks": 6, "query": 2}


@pytest.fixture
def photos(tmp_path):
    """With nothing but test classes."""
    return write_photos(tmp_path / "photos/test", dict.fromkeys(["a", "b", "=c", "d", "e"], 4)).parent


def test_a_head_needs_no_run_and_lists_every_prediction(photos, tmp_path):
    random_backbone(channels=3).save(tmp_path / "backbone.npz")
    asked = {"dataset": "folder", "data_dir": photos, "backbone": tmp_path / "backbone.npz", "way": 3, "outliers": 1}
    result = metashot.evaluate(method="simpleshot", **asked, **SMALL, predictions=tmp_path / "all.csv")
    assert (result["accuracy"] > 70, result["auroc"] > 65) == (True, True)  # chance is 33 and 50
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert all(row["file"].split("/")[-2] == row["true"].lstrip("'") for row in rows)
    assert [int(row["task"]) for row in rows] == np.repeat(range(6), 8).tolist()
    assert "'=c" in {row["predicted"] for row in rows}


def test_scores_by_task_and_by_class_are_those_of_the_listed_predictions(data_dir, tmp_path):
    asked = {"dataset": "mini_features", "data_dir": data_dir, "imbalance": 2, "tasks": 20}
    result = metashot.evaluate(method="ridge", **asked, predictions=tmp_path / "all.csv")
    task, file, true, predicted = np.loadtxt(tmp_path / "all.csv", str, delimiter=",", skiprows=1, encoding="utf-8").T
    assert all(name.startswith(f"{label}_") for name, label in zip(file, true, strict=True))
    right = 100.0 * (true == predicted)
    assert result["per_class"] == pytest.approx({name: right[true == name].mean() for name in set(true)}, abs=1e-3)
    assert result["per_task"] == pytest.approx([right[task == str(n)].mean() for n in range(20)], abs=1e-3)


@pytest.mark.parametrize("run", ["meta_sgd_v1", "protonet_v1"])
def test_a_run_on_pixels_is_tested_on_other_data_beside_the_centroid_on_its_own_features(run, photos):
    asked = {"ckpt": STORED / f"{run}.npz", "dataset": "folder", "data_dir": photos, **SMALL}
    result, head = metashot.evaluate(**asked), metashot.evaluate(**asked, method="centroid")
    assert (result["data"]["splits"]["test"]["classes"], result["paper"]) == (5, None)
    assert "leak: the model was trained on 4 of the test classes" in result["caveats"]  # glyphs has these letters
    assert (result["baseline"]["on"], result["baseline"]["per_task"]) == ("the run's own features", head["per_task"])


def test_a_gradient_learners_backbone_gives_the_features_of_its_network():
    from metashot.runs.folder import open_trained
    from metashot.runs.restoring import backbone_of, restored_learner

    for name in ("meta_sgd_v1", "reptile_v1"):
        trained = open_trained(STORED / f"{name}.npz")
        images = np.random.default_rng(0).integers(
            256, size=(9, *trained.checkpoint.run.data["row_shape"]), dtype=np.uint8
        )
        expected = restored_learner(trained.checkpoint, None).model.embed(images)
        np.testing.assert_allclose(
            backbone_of(trained, lambda _, i=images: i)(images), np.reshape(expected, (9, -1)), atol=1e-4
        )


def test_all_classes_are_drawn_from_whatever_their_splits(photos):
    shutil.copytree(photos / "test/a", photos / "train/a")
    write_photos(photos / "train", {"z": 4}, first=9)
    result = metashot.evaluate(method="centroid", dataset="folder", data_dir=photos, split="all", way=6, **SMALL)
    assert sorted(result["per_class"]) == ["=c", "a", "b", "d", "e", "z"]
    assert result["data"]["splits"]["all"]["rows"] == 24  # the copies of class a count once


def test_awgim_trains_on_a_folder_of_photos_through_a_keras_model(tmp_path):
    data = write_photos(tmp_path / "photos", dict.fromkeys("abcdefghi", 3))
    settings = TINY | {"dataset": "folder", "hidden": 8, "heads": 2}
    run = metashot.train(
        "awgim_glyphs", backbone=users_model(), workdir=tmp_path / "run", data_dir=data, steps=1, settings=settings
    )
    assert "whether the extractor saw the test classes is unknown" in metashot.evaluate(run, tasks=2)["caveats"]
    assert latest(metashot.train(workdir=run, steps=2, settings={"log_every": 1})).progress.step == 2
    with pytest.raises(UserError, match="cannot see pixels"):
        metashot.evaluate(STORED / "awgim_v1.npz", dataset="folder", data_dir=data)


def test_a_keras_file_that_holds_code_is_refused(tmp_path):
    import keras

    keras.Sequential([keras.Input((16, 16, 1)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    with pytest.raises(UserError, match="safe mode"):
        metashot.evaluate(method="centroid", dataset="glyphs", backbone=tmp_path / "code.keras")


def drawn(protocol, counts=(90,) * 12, batch_size=200):
    source = EpisodeSource([numbered_set(counts)], TaskShape(5, 2, 15), 0, "test", protocol=protocol)
    return next(source.described_batches(batch_size, 1).as_numpy_iterator())


def test_harder_tasks_keep_their_support_and_depend_on_their_number_alone():
    usual, hard = drawn(Protocol()), drawn(Protocol(2, 3))
    assert (usual.support == hard.support).all()
    assert (drawn(Protocol(2, 3), batch_size=7).query == hard.query[:7]).all()
    for support, query, labels, classes in zip(hard.support, hard.query, hard.query_labels, hard.classes, strict=True):
        assert len({*support[:, 0], *query[:, 0]}) == 10 + 120
        assert (query[labels >= 0, 1] == classes[labels[labels >= 0]]).all()
        assert len({*query[labels < 0, 1]} - {*classes}) == 3
    counts = np.array([np.bincount(labels[labels >= 0], minlength=5) for labels in hard.query_labels])
    assert (counts.sum(1) == 75).all()
    assert counts.std() == pytest.approx(75 * np.sqrt(0.2 * 0.8 / 11), rel=0.1)  # Dirichlet(2, …, 2)'s
    assert max(np.bincount(labels).max() for labels in drawn(Protocol(2), (22,) * 6).query_labels) == 20


def test_auroc_is_scikit_learns():
    scores, is_known = np.random.default_rng(0).integers(9, size=60), np.arange(60) % 3 > 0
    assert auroc(scores + is_known, is_known) == pytest.approx(100 * roc_auc_score(is_known, scores + is_known))
