import io
import json
import re

import huggingface_hub
import keras
import numpy as np
import pytest
from PIL import Image

import metashot
from metashot import UserError
from metashot.backbones.text import text_vectors
from metashot.data.pixels.decoding import Picture, decode
from metashot.inputs.backbones import open_backbone
from metashot.models.backbones.hub import weights_of
from metashot.models.backbones.transformer import dinov2
from tests.helpers import ROOT, TINY, tiny_dinov2
from tests.needs import lacking


def scene():
    """A picture that is not square, so that resizing and cropping matter."""
    blocks = np.random.RandomState(0).randint(256, size=(9, 12, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(blocks.repeat(37, 0).repeat(41, 1)).save(file, "PNG")
    return file.getvalue()


def offline(*_, **__):
    raise OSError("check your connection") from OSError("the proxy said 407")


@pytest.mark.parametrize(
    ("name", "size", "classes"),
    [
        pytest.param("timm/resnet18.a1_in1k", 224, 1000, marks=pytest.mark.thorough),
        ("facebook/dinov2-small", 112, None),
        ("timm/mobilenetv3_large_100.ra_in1k", 224, 1000),
        pytest.param("google/siglip-base-patch16-224", 224, None, marks=pytest.mark.thorough),
        pytest.param("google/vit-base-patch16-224", 224, None, marks=pytest.mark.thorough),
    ],
)
def test_a_real_model_matches_its_pytorch_original_and_then_works_offline(name, size, classes, monkeypatch):
    try:
        open_backbone(f"hf://{name}")
    except UserError as error:
        if "Could not download" in str(error):
            lacking(f"needs the model hub: {error}")
        raise
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    backbone = open_backbone(f"hf://{name}").at_size(size)
    assert re.fullmatch("[0-9a-f]{40}", backbone.history.revision)
    assert (backbone.history.trained_on and len(backbone.history.trained_on)) == classes
    ours = backbone.build()(decode(Picture("scene.png", scene()), backbone.pixels)[None])[0]
    # Made by `original` in benchmarks/backbone_match.py.
    (theirs,) = (stored[name] for stored in map(np.load, ROOT.glob("tests/stored/pytorch_features*")) if name in stored)
    assert np.dot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.999


@pytest.mark.thorough
def test_siglips_text_tower_matches_its_pytorch_original():
    stored = np.load(ROOT / "tests/stored/pytorch_text_features.npz")  # made as in benchmarks/text_match.py
    try:
        ours = text_vectors(open_backbone("hf://google/siglip-base-patch16-224"), stored["texts"].tolist())
    except UserError as error:
        if "Could not download" in str(error):
            lacking(f"needs the model hub: {error}")
        raise
    theirs = np.float32(stored["features"])
    assert np.min(np.sum(ours * theirs, 1) / np.linalg.norm(theirs, axis=1)) > 0.999


def test_a_failed_download_says_how_to_work_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(
        UserError, match=r"hf://timm/other \(check your connection; because: the proxy said 407\).*copy .*backbones"
    ):
        open_backbone("hf://timm/other")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "architecture that metashot does not read"),
        ({"architecture": "resnet18", "module": "os", "class_name": "system"}, "does not read"),
        ({"architecture": "resnet18"}, "does not state its architecture and preprocessing"),
    ],
)
def test_another_kind_of_model_is_refused_before_anything_is_built(config, message, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: tmp_path / "config.json")
    with pytest.raises(UserError, match=message):
        open_backbone("hf://someone/something")


@pytest.mark.thorough
@pytest.mark.parametrize("swiglu", [False, True])
def test_our_dinov2_is_keras_hubs(swiglu):
    import keras_hub

    sizes = {"patch_size": 4, "num_layers": 2, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 16}
    theirs = keras_hub.models.DINOV2Backbone(
        **sizes, use_swiglu_ffn=swiglu, image_shape=(8, 8, 3), position_embedding_shape=(8, 8)
    )
    random = np.random.default_rng(0)
    theirs.set_weights([random.normal(size=weight.shape) / 2 for weight in theirs.weights])
    theirs.embeddings.interpolated_position_embeddings.assign(theirs.embeddings.position_embeddings)
    images = random.standard_normal((2, 8, 8, 3), np.float32)
    np.testing.assert_allclose(dinov2(weights_of(theirs), images, sizes), theirs({"images": images})[:, 0], atol=1e-4)


@pytest.mark.thorough
@pytest.mark.usefixtures("eagerly")
def test_a_transformer_is_tuned_by_a_gradient_learner_and_saved_as_a_keras_model(tmp_path):
    tiny_dinov2().save(tmp_path / "tiny.npz")
    settings = {**TINY, "dataset": "glyphs", "backbone": str(tmp_path / "tiny.npz"), "batch_size": 1, "query": 1}
    run = metashot.train("metasgd_mini_1shot", workdir=tmp_path / "run", steps=1, settings=settings)
    tuned, first = open_backbone(run), tiny_dinov2()
    assert all((tuned.weights[name] != array).any() for name, array in first.weights.items() if "kernel" in name)
    model, images = metashot.load(run), np.random.default_rng(0).integers(256, size=(1, 3, 16, 16, 3), dtype=np.uint8)
    model.save(tmp_path / "model.keras")
    task = images, np.array([[0, 1, 2]]), images
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(task), model(task))
