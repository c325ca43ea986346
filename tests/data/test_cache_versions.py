"""The caches outlive edits to the code, so their contents are pinned here.

If one of the pinned values must change, raise the version in `metashot/utils/cache.py`, and pin both anew.
"""

import hashlib
import io

import numpy as np
import pytest
from PIL import Image

import metashot
from metashot.data import extraction
from metashot.data.pixels.decoding import Crop, Picture, PixelFormat, decode
from metashot.inputs.backbones import open_backbone
from metashot.utils import cache
from tests.helpers import tiny_dinov2

PIXELS = {1: "65ddb1f6e7e6e98d"}
CLASSES = {1: "c850a8a179755399"}
FEATURES = {1: [38.024, -8.836, 57.187, 28.943, 4.000, -6.459]}
FORMATS = [PixelFormat(16, 3), PixelFormat(16, 1, True), PixelFormat(16, 3, crop=Crop(0.875, "bicubic"))]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METASHOT_CACHE", str(tmp_path / "cache"))


def pattern(seed=0, height=30, width=44):
    return np.random.RandomState(seed).randint(256, size=(height, width, 4)).astype(np.uint8)


def kinds_of_image():
    """In lossless files, which every decoder reads alike."""
    colour = Image.fromarray(pattern()[..., :3])
    turned = Image.Exif()
    turned[0x0112] = 6
    palette = Image.fromarray(pattern()[..., 0], "P")
    palette.putpalette(pattern(1, 16, 16)[..., :3].tobytes())
    deep = Image.fromarray(pattern()[..., 0].astype(np.uint16) * 257)
    for image in (colour, Image.fromarray(pattern()), colour.convert("L"), palette, deep):
        yield image, {}
    yield colour, {"exif": turned}


def digest(parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def write_listed_photos(folder):
    folder.mkdir()
    for number in range(12):
        Image.fromarray(pattern(number)[..., :3]).save(folder / f"{number}.png")
    rows = [f"{number}.png;class {number % 6};{('train', 'val', 'test')[number % 3]}" for number in range(12)]
    (folder / "list.csv").write_text("\n".join(["path;label;split", *rows]))
    return {"data_dir": folder / "list.csv", "settings": {"dataset": "folder", "image_size": 16}}


def test_pixels_are_those_of_their_version():
    decoded = []
    for image, options in kinds_of_image():
        image.save(file := io.BytesIO(), "PNG", **options)
        decoded += [decode(Picture("a.png", file.getvalue()), wanted).tobytes() for wanted in FORMATS]
    assert digest(decoded) == PIXELS[cache.PIXELS_VERSION]


def test_the_classes_and_their_order_are_those_of_their_version(tmp_path):
    splits = metashot.prepare("aml_folder", **write_listed_photos(tmp_path / "photos"))["splits"]
    assert digest(split["fingerprint"].encode() for split in splits.values()) == CLASSES[cache.PIXELS_VERSION]


@pytest.mark.usefixtures("eagerly")
def test_features_are_those_of_their_version():
    found = []
    for backbone in (
        open_backbone("trained://conv4_mini"),
        open_backbone("trained://resnet_imagenet900"),
        tiny_dinov2(),
    ):
        size = backbone.pixels.size
        features = backbone(np.stack([pattern(seed, size, size)[..., :3] for seed in (0, 1)]))[0]
        found += [np.linalg.norm(features), features @ np.cos(np.arange(len(features)))]
    assert found == pytest.approx(FEATURES[cache.FEATURES_VERSION], rel=2e-3, abs=2e-3)


def prepare_features(tmp_path):
    asked = write_listed_photos(tmp_path / "photos")
    tiny_dinov2().save(tmp_path / "backbone.npz")
    asked["settings"]["backbone"] = tmp_path / "backbone.npz"
    return lambda: metashot.prepare("raml_folder", **asked)


@pytest.mark.usefixtures("eagerly")
def test_another_release_reuses_them_and_another_version_replaces_them(tmp_path, monkeypatch, capsys):
    prepare = prepare_features(tmp_path)
    prepare()
    first = set(extraction.cached_files())
    monkeypatch.setattr("metashot.utils.reuse._our_source", lambda: "edited")
    monkeypatch.setattr("metashot.utils.reuse.__version__", "99")
    capsys.readouterr()
    prepare()
    assert not {"Decoding", "Embedding"} & set(capsys.readouterr().err.split())
    monkeypatch.setattr(extraction, "FEATURES_VERSION", cache.FEATURES_VERSION + 1)
    prepare()
    assert len(extraction.cached_files()) == len(first)
    assert first.isdisjoint(extraction.cached_files())


@pytest.mark.usefixtures("eagerly")
def test_clearing_removes_only_what_can_be_computed_again(tmp_path, capsys):
    prepare_features(tmp_path)()
    root = tmp_path / "cache"
    kept = [root / name for name in ("data/omniglot/a.zip", "arrays/a.npz", "images/holiday.jpg", "features/mine.f32")]
    for path in kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(500_000))
    assert metashot.main(["cache"]) == 0
    assert "holds 1.3 MB" in capsys.readouterr().out
    assert any(root.rglob("pixels.u8"))
    assert metashot.main(["cache", "--clear"]) == 0
    left = {path for path in root.rglob("*") if path.is_file() and path.stat().st_size}
    assert left == set(kept)
