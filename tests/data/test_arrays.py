import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import metashot
from metashot import DataError, UserError
from metashot.data.catalogue import load_dataset, located
from metashot.runs.description import describe
from tests.data.images import samples
from tests.helpers import ROOT, random_backbone

LABELS = np.tile(np.arange(9), 4)
FEATURES = np.float32(np.random.default_rng(0).integers(8, size=(36, 6)) + 40 * np.eye(9, 6)[LABELS])
SPLIT = np.array(["train", "val", "test"])[LABELS // 3]

pytestmark = pytest.mark.usefixtures("elsewhere")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(given, **options):
    name, path = located(given, None)
    return load_dataset(name, Path(path), **options)


def content(given, **options):
    return {
        name: {label: rows.tolist() for label, rows in zip(split.classes, split.rows_by_class(), strict=True)}
        for name, split in read(given, **options).splits.items()
    }


def saved(name="f.npz", **changes):
    np.savez(name, **{"features": FEATURES, "labels": LABELS, **changes})
    return name


def in_safetensors():
    arrays = {"features": FEATURES.astype(ml_dtypes.bfloat16), "split": LABELS // 3}
    save_file(arrays, "f.safetensors", {"labels": json.dumps(list(map(str, LABELS)))})
    return "f.safetensors"


def in_a_folder(labels=LABELS):
    Path("features").mkdir()
    for split, name in (("train", "train"), ("val", "Validation"), ("test", "test_features")):
        saved(f"features/{name}.npz", features=FEATURES[split == SPLIT], labels=labels[split == SPLIT])
    return "features"


FORMS = {
    "float16": lambda: saved(features=np.float16(FEATURES), split=SPLIT),
    "float64, with a column of float labels": lambda: saved(
        features=np.float64(FEATURES), labels=np.float32(LABELS)[:, None], split=SPLIT
    ),
    "bytes": lambda: saved(labels=LABELS.astype("S"), split=np.char.upper(SPLIT).astype("S")),
    "bfloat16 in safetensors": in_safetensors,
    "a file for each split": in_a_folder,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_classes_and_rows(form):
    assert content(FORMS[form]()) == {
        split: {str(label): FEATURES[label == LABELS].tolist() for label in range(3 * number, 3 * number + 3)}
        for number, split in enumerate(("train", "val", "test"))
    }


def test_with_no_split_all_are_test_classes_unless_they_are_divided():
    assert content((FEATURES, LABELS.tolist())) == content(saved())
    assert {name: len(classes) for name, classes in content("f.npz").items()} == {"test": 9}
    assert [len(classes) for classes in content("f.npz", class_split="random").values()] == [3, 3, 3]


def test_files_that_each_count_from_zero_have_different_classes_but_equal_names_are_refused():
    assert list(content(in_a_folder(LABELS % 3))["val"]) == ["val-0", "val-1", "val-2"]
    with pytest.raises(DataError, match="share classes: 0, 1, 2"):
        read(saved(labels=LABELS % 3, split=SPLIT))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": np.where(np.arange(36)[:, None] == 7, np.nan, FEATURES)}, "NaN or infinity. in rows 7"),
        ({"features": FEATURES[..., None]}, r"\[rows, width\]; found float32 \(36, 6, 1\)"),
        ({"labels": LABELS[1:]}, r"labels has the shape \(35,\), beside 36 rows"),
        ({"labels": np.where(LABELS == 2, np.nan, LABELS)}, "labels is nan in row 2"),
        ({"split": np.full(36, "holdout")}, "the split 'holdout'"),
        ({"features": np.array([[1.0], [1.0, 2.0]], object)}, "rows of uneven width"),
    ],
)
def test_a_fault_is_named(changes, message):
    with pytest.raises(DataError, match=message):
        read(saved(**changes))


def test_no_pickle_is_run():
    class Touches:
        def __reduce__(self):
            return Path("touched").touch, ()

    Path("f.pt").write_bytes(pickle.dumps(Touches()))
    for name, message in ((saved(labels=np.array([Touches()])), "pickled objects"), ("f.pt", "torch.load.*\n.*savez")):
        with pytest.raises(DataError, match=message):
            read(name)
    assert not Path("touched").exists()


@pytest.mark.usefixtures("eagerly")
def test_a_result_says_what_is_unknown_and_what_the_head_did_without_training_classes():
    def kinds(dataset, **more):
        return metashot.evaluate(method="centroid", dataset=dataset, way=3, query=2, tasks=4, **more)["caveat_kinds"]

    assert kinds((FEATURES, LABELS)) == ["may_leak", "no_training_classes"]
    assert kinds(saved(split=SPLIT, trained_on=[0, 1, 2])) == []
    assert kinds(saved(split=SPLIT, trained_on=[0, 8])) == ["leak"]
    with pytest.raises(DataError, match=r"need 5 rows a class.* 6 \(4\)"):
        kinds("f.npz", shot=3)
    with pytest.raises(UserError, match="would have no effect"):
        kinds("f.npz", data_dir=".")


def test_a_list_of_photos_is_a_data_set_wherever_they_lie(tmp_path):
    photos = sorted(samples.write_classes(tmp_path / "photos", ["a", "b", "c"], count=2).rglob("*.png"))
    rows = [f"{path},{path.parent.name.upper()},test" for path in photos]
    samples.write(tmp_path / "lists/mine.csv", "\n".join(["path,label,split", *rows]).encode())
    by_folder = content("photos", class_split="all")["all"]
    assert content("lists/mine.csv") == {"test": {name.upper(): rows for name, rows in by_folder.items()}}


def test_inspect_tells_a_run_a_backbone_features_and_photos_apart():
    random_backbone().save(Path("backbone.npz"))
    samples.write_classes(Path("photos/test"), ["a", "b"], count=2)
    starts = {
        "trained://aml_omniglot_5way_1shot": "A run of aml_omniglot_5way_1shot_long_cpu (meta_sgd), 5-way 1-shot",
        str(ROOT / "tests/stored/protonet_v1.npz"): "A run of protonet",
        "backbone.npz": "A backbone: random (none) at 16 pixels",
        saved(): "Features of width 6",
        "photos": "Images: own images",
    }
    assert {name: describe(name)[0][: len(start)] for name, start in starts.items()} == starts
