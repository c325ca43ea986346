from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import metashot
from metashot import Classifier, UserError
from metashot.backbones.backbone import Backbone, History
from metashot.backbones.own_models import UsualPixels
from metashot.data.pixels.decoding import PixelFormat
from metashot.inputs.backbones import open_backbone
from metashot.inputs.description import describe
from tests.classifier.photos import photo, write_photos
from tests.data.images.samples import png, write
from tests.helpers import VECTORS, assert_close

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
    as_clip = (IMAGES / 255 - [0.48145466, 0.4578275, 0.40821073]) / [0.26862954, 0.26130258, 0.27577711]
    scaled = {"imagenet": standardised, "clip": as_clip, "signed": IMAGES / 127.5 - 1, "byte": np.float64(IMAGES)}
    for scale, pixels in scaled.items():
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


EXPORTED = np.load(VECTORS / "onnx" / "features.npz")
AT_32 = UsualPixels(lambda: 32)


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("pytorch", ""),
        ("timm_vit", ""),
        ("optimum_resnet", ":last_hidden_state"),
        ("optimum_vit", ":last_hidden_state"),
    ],
)
def test_an_export_of_pytorch_timm_or_optimum_gives_its_own_features(name, output, capsys):
    backbone = open_backbone(f"{VECTORS}/onnx/{name}.onnx@signed{output}", AT_32)
    assert_close(backbone(EXPORTED["images"]), EXPORTED[name], 1e-4)
    assert f"gives {EXPORTED[name].shape[1]} features, from its output" in capsys.readouterr().err


def test_an_export_in_training_mode_is_refused():
    with pytest.raises(UserError, match=r"other features in another batch.*model\.eval"):
        open_backbone(f"{VECTORS}/onnx/pytorch_training.onnx@signed")


def test_a_size_that_only_seems_free_is_asked_for():
    with pytest.raises(UserError, match=r"fails on images of 224 pixels\. Set image_size"):
        open_backbone(f"{VECTORS}/onnx/optimum_vit.onnx@signed:last_hidden_state")


@pytest.mark.parametrize(("side", "size"), [(40, 84), (100, 224)])
def test_a_free_size_suits_the_photos_and_is_said(side, size, capsys):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, side, side, 3), dtype=np.uint8)):
        write(Path(f"photos/{number % 2}/{number}.png"), png(pixels))
    backbone = f"{VECTORS}/onnx/optimum_resnet.onnx@signed:last_hidden_state"
    metashot.episodes("photos", split="all", way=2, query=1, backbone=backbone)
    assert f"leaves the image's size free, and gets {size} pixels" in capsys.readouterr().err


def parsed(inputs, outputs, nodes, **weights):
    graph = f"net ({inputs}) => ({outputs}) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, "net.onnx")


def write_features_beside_logits():
    nodes = "linear = Conv<strides = [4, 4]>(x, kernel) map = Relu(linear) "
    nodes += "mean = ReduceMean<axes = [2, 3], keepdims = 0>(map) logits = MatMul(mean, head)"
    outputs = "float[n,5,4,4] map, float[n,2] logits"
    parsed("float[n,3,16,16] x", outputs, nodes, kernel=KERNEL, head=np.eye(5, 2, dtype=np.float32))


def test_of_several_outputs_one_must_be_named():
    write_features_beside_logits()
    for name in ("net.onnx@unit", "net.onnx@unit:features"):
        with pytest.raises(UserError, match=r"has the outputs map .*logits .*net\.onnx@unit:OUTPUT"):
            open_backbone(name)
    assert_close(open_backbone("net.onnx@unit:map")(IMAGES), plain_features(IMAGES / 255), 1e-5)
    assert f"with {KERNEL.size + 10} weights" in describe("net.onnx@unit:map")[0]


def test_a_backbone_that_was_stored_with_no_reading_keeps_its_output():
    write_features_beside_logits()
    weights = {"model": np.frombuffer(Path("net.onnx").read_bytes(), np.uint8)}
    stored = Backbone({"name": "onnx", "scale": "unit"}, PixelFormat(16, 3), History("net", "", None), weights)
    assert_close(stored(IMAGES), plain_features(IMAGES / 255)[:, :2], 1e-5)


# From a map [n,c,h,w] to each ending, with the place of its features.
RANDOM_ENDINGS = {
    "y = Identity(map)": "channels_first",
    "y = Transpose<perm = [0, 2, 3, 1]>(map)": "channels_last",
    "y = Reshape(map, flat)": "channels_first",
    "rows = Reshape(map, flat) y = Transpose<perm = [0, 2, 1]>(rows)": "channels_last",
    "y = ReduceMean<axes = [3], keepdims = 0>(map)": "channels_first",
    "y = GlobalAveragePool(map)": "channels_first",
    "mean = GlobalAveragePool(map) y = Reshape(mean, flat)": "channels_first",
}


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    width=st.integers(2, 17),
    side=st.sampled_from([2, 3, 4, 8]),
    channels=st.sampled_from([1, 3]),
    channels_first=st.booleans(),
    free=st.sampled_from(["nothing", "batch", "size", "all"]),
    kind=st.sampled_from([("float", 1), ("float16", 10), ("double", 11)]),
    ending=st.sampled_from(list(RANDOM_ENDINGS)),
)
def test_a_random_network_gives_its_own_features_or_asks(width, side, channels, channels_first, free, kind, ending):
    size, random = 4 * side, np.random.default_rng(width)
    kernel = random.standard_normal((width, channels, 4, 4), np.float32)
    sides = ["h", "w"] if free in ("size", "all") else [size, size]
    axes = ["c" if free == "all" else channels, *sides]
    shape = [2 if free == "nothing" else "n", *(axes if channels_first else axes[::-1])]
    nodes = (
        f"wide = Cast<to = 1>(x) first = Transpose<perm = {[0, 1, 2, 3] if channels_first else [0, 3, 1, 2]}>(wide) "
    )
    nodes += f"map = Conv<strides = [4, 4]>(first, kernel) {ending} features = Cast<to = {kind[1]}>(y)"
    declared = f"{kind[0]}[{','.join(map(str, shape))}] x"
    parsed(declared, f"{kind[0]}[] features", nodes, kernel=kernel, flat=np.array([0, width, -1]))
    try:
        backbone = open_backbone("net.onnx@unit", UsualPixels(lambda: size))
    except UserError as error:
        if "can be read in two ways" not in str(error):
            raise
        backbone = open_backbone(f"net.onnx@unit:{RANDOM_ENDINGS[ending]}", UsualPixels(lambda: size))
    images = random.integers(256, size=(3, size, size, channels), dtype=np.uint8)
    expected = np.einsum("nhiwjc,dcij->nd", images.reshape(3, side, 4, side, 4, channels) / 255, kernel) / side**2
    assert_close(backbone(images), expected, 1e-2)
