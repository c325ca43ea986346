"""A refusal names what the thing is, and no part of a command is passed over."""

import json
import os
import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

import metashot
from metashot import Classifier, DataError, UserError
from metashot.data.pixels import parallel
from metashot.inputs.description import describe
from tests.classifier.photos import write_photos
from tests.helpers import random_backbone

FLAGS = {
    "dataset": ["--method=centroid"],
    "backbone": ["--method=centroid", "--dataset=glyphs"],
    "ckpt": [],
    "episodes": ["--method=centroid", "--dataset=glyphs"],
}
THINGS = {
    "keras_model.h5": "an HDF5 file",
    "model": "a model's folder from Hugging Face",
    "model/model.safetensors": "a .safetensors file of other arrays",
    "features.npy": "single NumPy arrays",
    "resnet12.parquet.gzip": "a Parquet table",
    "mine.toml": "a TOML file of settings",
    "caches": "saved by PyTorch",
    "caches/test_f.pt": "saved by PyTorch",
    "photos.zip": "a packed archive",
}


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    folder = tmp_path_factory.mktemp("things")
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Dense(2)]).save(folder / "keras_model.h5")
    for name in ("model", "caches"):
        (folder / name).mkdir()
    (folder / "model/config.json").write_text(json.dumps({"model_type": "dinov2"}))
    save_file({"embeddings.cls_token": np.zeros(8, np.float32)}, folder / "model/model.safetensors")
    np.save(folder / "features.npy", np.eye(3))
    (folder / "resnet12.parquet.gzip").write_bytes(b"PAR1" + bytes(40) + b"PAR1")
    (folder / "mine.toml").write_text('base = "aml_glyphs"')
    for name, member in (("caches/test_f.pt", "archive/data.pkl"), ("photos.zip", "cat/1.jpg")):
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr(member, b"")
    return folder


@pytest.mark.parametrize("name", THINGS)
def test_a_sound_file_of_another_kind_is_named_wherever_it_is_given(name, things, capsys):
    for flag, others in FLAGS.items():
        assert metashot.main(["evaluate", f"--{flag}={things / name}", *others]) == 1
        message = capsys.readouterr().err
        assert THINGS[name] in message or "not features and labels" in message, flag
        assert not {"damaged,", "missing:", "remove"} & set(message.split()), flag
    assert THINGS[name] in describe(str(things / name))[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --method=ridge --method=centroid --dataset=glyphs", "--method is given more than once"),
        ("benchmark --methods=ridge --methods=tim --datasets=glyphs", "with commas between its values"),
        ("train --config=aml_glyphs --set=way=3 --set=way=4", "--set gives way twice"),
        ("train --config=aml_glyphs --steps=3 --set=steps=4", "--steps=3 and --set=steps=4 disagree"),
        ("evaluate --method=ridge --dataset=glyphs --shot=1 --set=shot=5", "--shot=1 and --set=shot=5 disagree"),
        ("evaluate --method=ridge --dataset=glyphs --tune --split=all", "--tune needs val classes"),
    ],
)
def test_flags_that_would_undo_each_other_are_refused(arguments, message, refused):
    assert message in refused(*arguments.split())


def test_a_decoding_process_that_dies_gets_one_message(monkeypatch):
    monkeypatch.setattr(parallel, "_ITEMS_BEFORE_PROCESSES", 0)
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    with pytest.raises(DataError, match="A process that was decoding images died"):
        list(parallel.in_processes(os._exit, [1] * 600))


@pytest.mark.usefixtures("eagerly")
def test_a_full_disk_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    random_backbone(channels=3).save(tmp_path / "model.npz")
    classifier = Classifier(backbone=tmp_path / "model.npz").fit(write_photos(tmp_path / "support"))
    monkeypatch.setattr("tf2onnx.convert.from_graph_def", full)
    with pytest.raises(UserError, match=f"temporary files in {tempfile.gettempdir()} .*No space left"):
        classifier.save_onnx(Path(tmp_path / "model.onnx"))
