from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import metashot
from metashot import Classifier, UserError
from metashot.runs.backbones import open_backbone
from tests.classifier.photos import photo, write_photos

KERNEL = np.random.default_rng(0).normal(size=(5, 3, 4, 4)).astype(np.float32)
IMAGES = np.random.default_rng(1).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
ENDINGS = {
    "map": helper.make_node("Identity", ["map"], ["y"]),
    "map with channels last": helper.make_node("Transpose", ["map"], ["y"], perm=[0, 2, 3, 1]),
    "vector": helper.make_node("ReduceMean", ["map"], ["y"], axes=[2, 3], keepdims=0),
    "tokens": helper.make_node("Transpose", ["flat"], ["y"], perm=[0, 2, 1]),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_model(ending="map", batch="n", channels_last=False, **saving):
    nodes = [
        helper.make_node("Transpose", ["x"], ["first"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["first", "kernel"], ["linear"], strides=[4, 4]),
        helper.make_node("Relu", ["linear"], ["map"]),
        helper.make_node("Reshape", ["map", "shape"], ["flat"]),
        ENDINGS[ending],
    ]
    shape = [batch, 16, 16, 3] if channels_last else [batch, 3, 16, 16]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, its)] for name, its in (("x", shape), ("y", None))]
    weights = [numpy_helper.from_array(KERNEL, "kernel"), numpy_helper.from_array(np.array([0, 5, 16]), "shape")]
    graph = helper.make_graph(nodes, "net", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), "net.onnx", **saving)


def plain_features(pixels):
    patches = pixels.reshape(-1, 4, 4, 4, 4, 3)
    return np.maximum(np.einsum("nhiwjc,dcij->nhwd", patches, KERNEL), 0).mean((1, 2))


@pytest.mark.parametrize(
    "form",
    [
        *({"ending": ending} for ending in ENDINGS),
        {"batch": 2, "channels_last": True},
        {"save_as_external_data": True, "size_threshold": 100, "location": "net.onnx.data"},
    ],
    ids=str,
)
def test_every_form_gives_the_same_features(form):
    write_model(**form)
    np.testing.assert_allclose(open_backbone("net.onnx@unit")(IMAGES), plain_features(IMAGES / 255), atol=1e-4)


def test_the_scale_must_be_stated_and_is_applied():
    write_model()
    standardised = (IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for scale, pixels in (("imagenet", standardised), ("byte", np.float64(IMAGES))):
        np.testing.assert_allclose(open_backbone(f"net.onnx@{scale}")(IMAGES), plain_features(pixels), rtol=1e-4)
    with pytest.raises(UserError, match=r"net\.onnx@imagenet"):
        open_backbone("net.onnx")
    Path("net.onnx").write_text("a page")
    with pytest.raises(UserError, match="cannot be read as an ONNX model"):
        open_backbone("net.onnx@unit")


@pytest.mark.usefixtures("eagerly")
def test_it_works_frozen_and_a_run_keeps_its_own_copy():
    write_model()
    write_photos(Path("photos"), {f"class {number}": 3 for number in range(9)})
    tiny = {"dataset": "photos", "backbone": "net.onnx@unit", "way": 2, "query": 2, "validation_tasks": 2}
    with pytest.raises(UserError, match="cannot be trained"):
        metashot.train("protonet_mini_1shot", settings=tiny | {"freeze_backbone": False})
    run = metashot.train("raml_mini_1shot", settings=tiny, steps=1, batch_size=1)
    classifier = Classifier(backbone="net.onnx@unit").fit(write_photos(Path("support")))
    assert classifier.predict([photo(0, 9), photo(1, 9)]).tolist() == ["cat", "dog"]
    with pytest.raises(UserError, match="cannot be exported"):
        classifier.save("export")
    Path("net.onnx").unlink()
    assert metashot.evaluate(run, tasks=2)["data"]["backbone"]["name"] == "net.onnx@unit"
