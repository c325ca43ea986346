import json
import pickle
import shutil

import numpy as np
import pytest

from metashot import DataError
from metashot.data.benchmarks import standard_classes
from metashot.data.catalogue import load_dataset
from metashot.data.features import LEO_ORIGIN
from metashot.data.labelled import SPLITS
from metashot.data.spec import DataSpec
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.settings import RunSettings
from tests.helpers import VECTORS, feature_content, write_features


def load(root, name="mini_features"):
    return load_dataset(DataSpec(name, root))


def with_field(name, change):
    return lambda content: content | {name: change(content[name])}


FORMS = {
    "bytes keys": with_field("keys", lambda keys: keys.astype("S")),
    "padded keys": with_field("keys", lambda keys: np.array([key.encode() + b"\0\0" for key in keys], object)),
    "a list of keys": with_field("keys", list),
    "float64": with_field("embeddings", lambda rows: rows.astype(np.float64)),
    "big-endian": with_field("embeddings", lambda rows: rows.astype(">f4")),
    "Fortran order": with_field("embeddings", np.asfortranarray),
    "bytes field names": lambda content: {name.encode(): value for name, value in content.items()},
    "no labels": lambda content: {name: content[name] for name in ("keys", "embeddings")},
    "rows in another order": lambda content: {name: value[::-1] for name, value in content.items()},
}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(form, protocol, data_dir, tmp_path):
    write_features(tmp_path / "other", FORMS[form], protocol=protocol)
    clean, other = load(data_dir), load(tmp_path / "other")
    assert other.provenance() == clean.provenance()
    assert other.splits["test"].classes == clean.splits["test"].classes


def test_rows_keep_their_classes(data_dir):
    content, split = feature_content("val"), load(data_dir).splits["val"]
    assert split.classes == tuple(f"val{label}" for label in range(6))
    for label, rows in enumerate(split.rows_by_class()):
        np.testing.assert_array_equal(rows, content["embeddings"][content["labels"] == label])


def test_python_2_pickles():
    for name, split in load(VECTORS / "leo_python2").splits.items():
        theirs = pickle.loads((VECTORS / "leo_python2" / f"{name}_embeddings.pkl").read_bytes(), encoding="latin1")
        np.testing.assert_array_equal(split.rows, theirs["embeddings"])
        assert set(split.classes) == {key.split("-")[1] for key in theirs["keys"].astype(str)}


def test_half_floats_and_encoded_class_names(tmp_path):
    def change(content):
        keys = [key.replace("-", "-Anglo%2DSaxon", 1) + "-copy" for key in content["keys"]]
        return {"embeddings": content["embeddings"].astype(np.float16), "keys": keys}

    split = load(write_features(tmp_path, change)).splits["val"]
    assert (split.classes[0], split.rows.dtype) == ("Anglo-Saxonval0", np.float32)


def test_the_authors_bare_array(tmp_path):
    write_features(tmp_path, lambda content: content["embeddings"][:120].reshape(6, 20, 12))
    by_class = list(load(tmp_path).splits["test"].rows_by_class())
    np.testing.assert_array_equal(by_class, feature_content("test")["embeddings"][:120].reshape(6, 20, 12))


@pytest.mark.parametrize(
    ("name", "under"),
    [
        ("mini_features", "."),
        ("mini_features", "center"),
        ("mini_features", "miniimagenet/Center"),
        ("mini_features", "embeddings/embeddings/miniImageNet/center"),
        ("mini_multiview_features", "embeddings/miniImageNet/multiview"),
        ("tiered_features", "embeddings/tieredImageNet/center"),
    ],
)
def test_any_folder_on_the_way_will_do(name, under, tmp_path):
    write_features(tmp_path, under=under)
    assert load(tmp_path, name).row_shape == (12,)


def test_one_benchmark_is_not_taken_for_another(data_dir):
    with pytest.raises(DataError, match="holds miniImageNet/center, but the data set tiered_features"):
        load(data_dir / "embeddings/miniImageNet", "tiered_features")


def spoil_row_3(value):
    return with_field("embeddings", lambda rows: np.where(np.arange(len(rows))[:, None] == 3, np.float64(value), rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil_row_3(np.nan), "non-finite features .* rows 3"),
        (spoil_row_3(1e300), "non-finite features .* rows 3"),
        (with_field("keys", lambda keys: keys[1:]), "134 keys for 135 rows"),
        (with_field("keys", lambda keys: ["cat.jpg"] * len(keys)), "key 'cat.jpg'"),
        (with_field("embeddings", np.ravel), r"array of numbers \[rows, width\]"),
        (lambda content: [1, 2], "not a feature file"),
        (with_field("keys", lambda keys: [f"0-cat-{key}" for key in keys]), "share classes: cat"),
        (lambda content: np.ones((6, 20, 4)), "different names but equal contents: train-0000"),
    ],
)
def test_bad_content_is_named(change, message, tmp_path):
    write_features(tmp_path, change)
    with pytest.raises(DataError, match=f"train_embeddings.pkl.*{message}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "is truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "is truncated"),
        (lambda path: path.write_text("\n<!DOCTYPE html><title>403</title>"), "is an HTML page"),
        (lambda path: path.write_bytes(pickle.dumps(feature_content("val", width=5))), r"has \(5,\)"),
    ],
)
def test_bad_files_are_named(spoil, message, tmp_path):
    spoil(write_features(tmp_path) / "val_embeddings.pkl")
    with pytest.raises(DataError, match=f"val_embeddings.pkl {message}"):
        load(tmp_path)


@pytest.fixture(scope="module")
def leo_sized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leo")
    for split in SPLITS:
        classes = standard_classes("miniImageNet", split)
        rows = np.zeros((600 * len(classes), 640), np.float16)
        rows[:, :8] = np.random.default_rng(len(classes)).random((len(rows), 8))
        keys = [f"0-{name}-{row}.JPEG" for name in classes for row in range(600)]
        (folder / f"{split}_embeddings.pkl").write_bytes(pickle.dumps({"embeddings": rows, "keys": keys}))
    return folder


def test_only_features_of_leos_size_pass_for_leos(leo_sized, data_dir):
    assert (load(leo_sized).origin, load(leo_sized).caveats) == (LEO_ORIGIN, [])
    assert "unknown origin" in load(data_dir).caveats[0].text


def test_swapped_val_and_test_are_refused(leo_sized, tmp_path):
    for source, target in (("train", "train"), ("val", "test"), ("test", "val")):
        shutil.copy(leo_sized / f"{source}_embeddings.pkl", tmp_path / f"{target}_embeddings.pkl")
    with pytest.raises(DataError, match="swapped"):
        load(tmp_path)


def test_provenance_marks_stand_ins_and_leaks(tmp_path):
    path = write_features(tmp_path) / "provenance.json"
    path.write_text(json.dumps({"extractor": "a net", "trained_on": ["train0", "test1"]}), "utf-8-sig")
    assert set(
        read_inputs(resolve_data(RunSettings(dataset="mini_features"), tmp_path)).described().provenance()["caveats"]
    ) > {
        "stand-in features (a net)",
        "leak: the extractor was trained on 1 of the test classes",
    }
    path.write_text("{")
    with pytest.raises(DataError, match=r"provenance\.json cannot be read"):
        load(tmp_path)
