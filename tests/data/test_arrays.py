import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import metashot
from metashot import DataError, UserError
from metashot.data.catalogue import load_dataset
from metashot.data.spec import DataSpec
from metashot.inputs.description import describe
from metashot.inputs.resolving import located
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
    return load_dataset(DataSpec(name, Path(path), **options))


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
        ({"labels": np.where(LABELS == 2, 2.5, LABELS)}, "labels is 2.5 in row 2"),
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
        "trained://aml_omniglot_5way_1shot": "A run of aml_omniglot_5way_1shot_tuned_cpu (meta_sgd), 5-way 1-shot",
        str(ROOT / "tests/stored/protonet_v1.npz"): "A run of protonet",
        "backbone.npz": "A backbone: random (none) at 16 pixels",
        saved(): "Features of width 6",
        "photos": "Images: own images",
    }
    assert {name: describe(name)[0][: len(start)] for name, start in starts.items()} == starts


@pytest.mark.parametrize("name", ["Split", "splits", "subset", "partition"])
def test_a_split_is_read_under_its_other_names(name):
    assert content(saved(**{name: SPLIT})) == content(saved("plain.npz", split=SPLIT))


@pytest.mark.parametrize("array", [{"phase": SPLIT}, {"is_train": LABELS < 3}, {"spilt": LABELS // 3}])
def test_an_array_that_may_be_the_split_is_asked_about(array):
    with pytest.raises(DataError, match="may say which rows are for training"):
        read(saved(**array))


def test_any_other_array_or_file_is_named(capsys):
    Path("set").mkdir()
    saved("set/test.npz", paths=np.array([object()] * 36))
    saved("set/all.npz")
    assert list(read("set").splits) == ["test"]
    said = capsys.readouterr().err
    assert "passed over paths" in said
    assert "passed over set/all.npz" in said
    saved("set/test_part2.npz")
    with pytest.raises(DataError, match=r"test_part2\.npz may be a split"):
        read("set")


@pytest.mark.parametrize("blank", [-1, np.nan, "", " ", "nan", "-1", None])
def test_a_row_with_no_label_joins_no_class(blank, capsys):
    labels = [blank if row < 9 else str(label) if isinstance(blank, str) else label for row, label in enumerate(LABELS)]
    assert content((FEATURES, labels)) == content((FEATURES[9:], LABELS[9:]))
    assert "left out 9 rows" in capsys.readouterr().err


def test_white_space_of_any_kind_splits_no_class():
    forms = ["kind {}", "kind {} ", "\ufeffkind\u00a0{}", "kind\t{}\n"]
    labels = [forms[row // 9].format(label) for row, label in enumerate(LABELS)]
    assert content(saved(labels=labels)) == content(saved("plain.npz", labels=[f"kind {label}" for label in LABELS]))


def test_safetensors_with_a_null_label_are_read_and_with_float8_are_refused():
    save_file({"features": FEATURES}, "null.safetensors", {"labels": json.dumps([None, *map(str, LABELS[1:])])})
    assert content("null.safetensors") == content((FEATURES[1:], LABELS[1:]))
    save_file({"features": FEATURES.astype(ml_dtypes.float8_e4m3fn), "labels": LABELS}, "small.safetensors")
    with pytest.raises(DataError, match="Save them as float16"):
        read("small.safetensors")


@pytest.mark.parametrize("are_the_same", [True, False])
def test_files_that_number_their_classes_alike_are_told_apart_only_if_their_features_differ(are_the_same, capsys):
    Path("set").mkdir()
    random = np.random.default_rng(0)
    centres = random.normal(size=(2, 9, 6))
    for number, split in enumerate(("train", "test")):
        rows = centres[0 if are_the_same else number][LABELS] + random.normal(0, 0.1, (36, 6))
        saved(f"set/{split}.npz", features=rows)
    assert read("set", class_split="all").split("all").counts.tolist() == ([8] * 9 if are_the_same else [4] * 18)
    assert ("they are different classes" in capsys.readouterr().err) != are_the_same
    if are_the_same:
        with pytest.raises(DataError, match="share classes"):
            read("set")
