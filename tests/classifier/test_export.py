import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from metashot import Classifier, UserError
from metashot.classifier.export import storage
from metashot.data.pixels.decoding import Crop, Picture, PixelFormat, decode
from metashot.models.ops import resizing
from metashot.utils.files import read_archive, write_archive
from tests.classifier.photos import queries, write_photos
from tests.helpers import ROOT, start, tiny_dinov2

pytestmark = pytest.mark.xdist_group("classifier")
STORED = ROOT / "tests" / "stored"
ONLY_TENSORFLOW = """
import json, sys
sys.modules.update(dict.fromkeys(["metashot", "sklearn", "keras_hub"]))
import numpy as np, tensorflow as tf
for folder in sys.argv[2:]:
    model = tf.saved_model.load(folder)
    results = [model(image[None]) for image in np.load(sys.argv[1]).values()]
    pair = model.signatures["serving_default"](images=tf.zeros([2, 5, 7, 3], tf.uint8))
    print(json.dumps({
        "labels": [result["label"][0].numpy().decode() for result in results],
        "probabilities": [result["probabilities"][0].numpy().tolist() for result in results],
        "classes": [name.decode() for name in pair["classes"].numpy()[1]],
    }))
"""


@pytest.fixture(scope="module")
def exports(classifier, tmp_path_factory):
    """A backbone under logistic regression, an AML run, which takes grey pixels, and a transformer that rejects."""
    root = tmp_path_factory.mktemp("exports")
    aml = Classifier(ckpt=STORED / "meta_sgd_v1.npz").fit(write_photos(root / "support", dict.fromkeys("abc", 1)))
    tiny_dinov2().save(root / "tiny.npz")
    tiny = Classifier(backbone=root / "tiny.npz", reject=0.1).fit(write_photos(root / "more"))
    classifiers = {root / "logistic": classifier, root / "aml": aml, root / "tiny": tiny}
    for folder, one in classifiers.items():
        one.save(folder, keep_photos=folder.name != "tiny")
    shutil.rmtree(root / "support")
    return classifiers


def test_a_process_with_only_tensorflow_gives_the_same_labels(exports, tmp_path):
    np.savez(tmp_path / "queries.npz", *queries())
    output, errors = start("-c", ONLY_TENSORFLOW, "queries.npz", *exports, cwd=tmp_path).communicate()
    assert output, errors
    for line, classifier in zip(output.splitlines(), exports.values(), strict=True):
        served = json.loads(line)
        assert served["labels"] == classifier.predict(queries()).tolist()
        assert served["classes"] == classifier.classes_.tolist()
        np.testing.assert_allclose(served["probabilities"], classifier.predict_proba(queries()), atol=2e-3)


def test_loading_gives_the_same_classifier_and_never_opens_the_program(exports, tmp_path):
    for folder, classifier in exports.items():
        copy = shutil.copytree(folder, tmp_path / f"[{folder.name}]*", ignore=shutil.ignore_patterns("*.pb"))
        loaded = Classifier.load(copy)
        assert (copy / "assets.extra/backbone.npz").exists() == (folder.name == "logistic")
        np.testing.assert_allclose(loaded.predict_proba(queries()), classifier.predict_proba(queries()), atol=1e-5)
        assert loaded.assessment_ == classifier.assessment_
        if folder.name != "tiny":
            assert loaded._fitted.support.thumbnails == classifier._fitted.support.thumbnails


def test_a_stored_export_opens_whole():
    loaded, expected = Classifier.load(STORED / "export_v1"), np.load(STORED / "export_v1_queries.npz")
    np.testing.assert_allclose(loaded.predict_proba(expected["images"]), expected["probabilities"], atol=1e-3)
    assert loaded.classes_.tolist() == ["Füchse 狐", "cat", "dog"]
    assert (len(loaded.assessment_["mislabelled"]), len(loaded.assessment_["duplicates"])) == (1, 1)


def test_a_stored_export_of_version_2_opens_whole():
    loaded, expected = Classifier.load(STORED / "export_v2"), np.load(STORED / "export_v2_queries.npz")
    np.testing.assert_allclose(loaded.predict_proba(expected["images"]), expected["probabilities"], atol=1e-3)


def test_a_stored_export_of_version_3_opens_whole():
    loaded, expected = Classifier.load(STORED / "export_v3"), np.load(STORED / "export_v3_queries.npz")
    np.testing.assert_allclose(loaded.predict_proba(expected["images"]), expected["probabilities"], atol=1e-3)
    assert loaded.predict(expected["images"]).tolist() == expected["labels"].tolist()
    assert ("unknown" in expected["labels"], loaded.reject, all(loaded._fitted.support.digests)) == (True, 0.1, True)
    assert loaded.whole_frame is False
    assert loaded.estimate(expected["images"])["set_aside"] > 0


@pytest.mark.parametrize("size", [(97, 61), (40, 143), (13, 9)])
@pytest.mark.parametrize(
    "wanted",
    [
        PixelFormat(28, 1, inverted=True),
        PixelFormat(32, 3, crop=Crop(0.875, "bicubic", False)),
        PixelFormat(32, 3, crop=Crop(0.95, "bilinear", True)),
        PixelFormat(32, 3, crop=Crop(None, "bicubic")),
    ],
)
def test_the_graphs_preprocessing_is_pillows(size, wanted):
    image = np.random.default_rng(0).integers(48, 208, size=(*size, 3), dtype=np.uint8)
    ours = resizing.to_pixels(tf.constant(image), wanted).numpy().astype(int)
    difference = np.abs(ours - decode(Picture("image", Image.fromarray(image)), wanted))
    assert difference.max() <= 1
    assert difference.mean() < 0.3


def test_an_export_is_replaced_whole_or_not_at_all(exports, classifier, tmp_path, monkeypatch):
    def content():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    folder = shutil.copytree(list(exports)[1], tmp_path / "export")
    before = content()
    monkeypatch.setattr(storage, "write_saved_model", lambda *_: None)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "model_card", full_disk)
        with pytest.raises(UserError, match="No space left"):
            classifier.save(folder)
    assert content() == before
    classifier.save(folder)
    assert {path.name for path in content() if path.is_relative_to(folder)} == {
        "README.md",
        "classifier.npz",
        "backbone.npz",
    }
    (folder / "notes.txt").touch()
    with pytest.raises(UserError, match=r"would remove its notes\.txt"):
        classifier.save(folder)


def test_a_damaged_or_newer_export_is_refused(tmp_path):
    path = shutil.copytree(STORED / "export_v1", tmp_path / "export") / "assets.extra/classifier.npz"
    record, arrays = read_archive(path)
    write_archive(path, record | {"format_version": 99}, arrays)
    with pytest.raises(UserError, match="newer metashot"):
        Classifier.load(tmp_path / "export")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="is damaged"):
        Classifier.load(tmp_path / "export")
