import io
import json
import re

import huggingface_hub
import numpy as np
import pytest
from PIL import Image

from metashot import UserError
from metashot.backbones.naming import open_backbone
from metashot.data.images.decoding import Picture, decode
from tests.helpers import ROOT


def scene():
    """A picture that is not square, so that resizing and cropping matter."""
    blocks = np.random.RandomState(0).randint(256, size=(9, 12, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(blocks.repeat(37, 0).repeat(41, 1)).save(file, "PNG")
    return file.getvalue()


def offline(*_, **__):
    raise OSError("check your connection") from OSError("the proxy said 407")


@pytest.mark.parametrize(
    ("name", "size", "classes"), [("timm/resnet18.a1_in1k", 224, 1000), ("facebook/dinov2-small", 112, None)]
)
def test_a_real_model_matches_its_pytorch_original_and_then_works_offline(name, size, classes, monkeypatch):
    try:
        open_backbone(f"hf://{name}")
    except UserError as error:
        if "Could not download" in str(error):
            pytest.skip(f"needs the model hub: {error}")
        raise
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    backbone = open_backbone(f"hf://{name}").at_size(size)
    assert re.fullmatch("[0-9a-f]{40}", backbone.history.revision)
    assert (backbone.history.trained_on and len(backbone.history.trained_on)) == classes
    ours = backbone.build()(decode(Picture("scene.png", scene()), backbone.pixels)[None])[0]
    # Made by `original` in benchmarks/backbone_match.py.
    theirs = np.load(ROOT / "tests/stored/pytorch_features.npz")[name]
    assert np.dot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.999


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
