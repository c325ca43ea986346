import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import metashot
from metashot import Classifier, UserError
from metashot.classifier.export.agreement import count_agreeing, full_models_labels
from metashot.classifier.export.mediapipe import enlargement
from metashot.classifier.export.targets import onnx_target, tflite_target
from metashot.data.lists.photo_folders import labelled_photos
from metashot.data.pixels.decoding import Crop
from tests.classifier.photos import photo, queries, write_photos
from tests.helpers import ROOT, random_backbone, start, tiny_dinov2
from tests.test_manual import blocks

pytestmark = pytest.mark.xdist_group("converters")
WITHOUT_TENSORFLOW = """
import json, sys
sys.modules.update(dict.fromkeys(["metashot", "tensorflow", "keras", "onnx"]))
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter
images = list(np.load("images.npz").values())
session, lite = onnxruntime.InferenceSession("model.onnx"), Interpreter("model.tflite").get_signature_runner()
batches = [session.run(None, {"images": np.stack([image, image])}) for image in images]
singles = [lite(images=image[None]) for image in images]
print(json.dumps({
    "classes": json.loads(session.get_modelmeta().custom_metadata_map["classes"]),
    "labels": [outputs[1][1] for outputs in batches],
    "probabilities": [outputs[0][1].tolist() for outputs in batches],
}))
print(json.dumps({
    "classes": [name.decode() for name in singles[0]["classes"][0]],
    "labels": [outputs["label"][0].decode() for outputs in singles],
    "probabilities": [outputs["probabilities"][0].tolist() for outputs in singles],
}))
"""


def assert_both_files_agree_with(classifier, folder):
    images = [*queries(), photo(1, 9).repeat(3, 1), photo(4, 0)]
    classifier.save_onnx(folder / "model.onnx")
    classifier.save_tflite(folder / "model.tflite")
    np.savez(folder / "images.npz", *images)
    output, errors = start("-c", WITHOUT_TENSORFLOW, cwd=folder).communicate()
    assert len(output.splitlines()) == 2, errors
    for served in map(json.loads, output.splitlines()):
        assert served["classes"] == classifier.classes_.tolist()
        assert served["labels"] == classifier.predict(images).tolist()
        np.testing.assert_allclose(served["probabilities"], classifier.predict_proba(images), atol=0.02)
    return served["labels"]


def test_a_transformer_runs_without_tensorflow_with_its_names_and_its_rejection(support, tmp_path):
    tiny = tiny_dinov2()
    replace(tiny, pixels=tiny.pixels._replace(crop=Crop(0.875, "bicubic"))).save(tmp_path / "tiny.npz")
    classifier = Classifier(backbone=tmp_path / "tiny.npz", reject=0.1).fit(support)
    assert classifier._fitted.model.sees_centre
    assert {"unknown"} < set(assert_both_files_agree_with(classifier, tmp_path))
    onnx_target(tmp_path / "model.onnx", [])  # each may be replaced, but not by the other
    tflite_target(tmp_path / "model.tflite", [])
    with pytest.raises(UserError, match="did not write"):
        classifier.save_tflite(tmp_path / "model.onnx")


@pytest.mark.parametrize("flag", ["onnx", pytest.param("tflite", marks=pytest.mark.thorough)])
def test_an_8_bit_file_is_smaller_and_its_own_labels_are_counted(flag, predict, support, tmp_path, monkeypatch):
    random_backbone(channels=3, filters=64).save(tmp_path / "wide.npz")
    flags = "--backbone=wide.npz", f"--support={support}", f"--query={support}"
    photos = len(list(support.rglob("*.png")))
    assert f"label to {photos} of {photos} new photos" in predict(*flags, f"--{flag}=small", "--int8").out
    assert (tmp_path / "small").stat().st_size < 0.5 * 4 * 3 * 9 * 64 * 64  # of the three wide kernels in float32

    fitted = Classifier(backbone="wide.npz").fit(support)._fitted
    pictures, name = labelled_photos(support, leaves=False).pictures, fitted.support.class_names[0]
    labelled = full_models_labels(fitted, pictures)
    assert (count_agreeing(lambda _: name, labelled), len(labelled)) == (len(list((support / name).iterdir())), photos)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--support=a"], "Add --onnx or --tflite"), (["--classifier=a", "--tflite=b"], "Add --query or --test")],
)
def test_int8_needs_a_model_and_photos(flags, message, refused):
    assert message in refused("predict", "--int8", *flags)


def test_mediapipes_file_has_one_output_whose_largest_entry_is_the_label(backbone, support, tmp_path):
    images = [*queries()[:3], photo(1, 0), photo(3, 0)]
    enlarged = [np.einsum("ya,abc,xb->yxc", enlargement(36), one, enlargement(48), optimize=True) for one in images]
    classifier = Classifier(backbone=backbone, reject=0.1, min_probability=0.4).fit(support)
    classifier.save_mediapipe(tmp_path / "model.tflite")
    labels = zipfile.ZipFile(tmp_path / "model.tflite").read("labels.txt").decode().splitlines()
    assert labels == [*classifier.classes_, "unknown", "unsure"]
    assert b"TFLITE_METADATA" in (tmp_path / "model.tflite").read_bytes()
    run = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    outputs = np.array(
        [output[0] for image in enlarged for output in run(image=np.uint8(image.round())[None]).values()]
    )
    np.testing.assert_allclose(outputs.sum(1), np.ones(len(images)), atol=1e-5)
    assert [labels[number] for number in outputs.argmax(1)] == classifier.predict(images).tolist()
    assert {"unknown"} < set(classifier.predict(images))
    kept = outputs.argmax(1) < 3
    assert kept.any()
    np.testing.assert_allclose(outputs[kept, :3], classifier.predict_proba(images)[kept], atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["whitened", "centroid", "simpleshot", "ridge", "baseline_plus", "matching"])
def test_every_head_converts(method, backbone, support, tmp_path):
    assert_both_files_agree_with(Classifier(backbone=backbone, method=method).fit(support), tmp_path)


@pytest.mark.thorough
def test_a_run_that_adapts_its_convolutions_is_refused_and_leaves_no_file(tmp_path):
    support = write_photos(tmp_path / "support", dict.fromkeys("abc", 1))
    with pytest.raises(UserError, match=r"cannot be converted.*Export a SavedModel"):
        Classifier(ckpt=ROOT / "tests/stored/meta_sgd_v1.npz").fit(support).save_onnx(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [support]


@pytest.mark.thorough
def test_the_manuals_three_examples_run(classifier, tmp_path):
    classifier.save(tmp_path / "parts")
    classifier.save_onnx(tmp_path / "parts.onnx")
    classifier.save_tflite(tmp_path / "parts.tflite")
    Image.fromarray(photo(1, 9)).save(tmp_path / "photo.jpg")
    examples = [block for block in blocks("photos.md") if '"photo.jpg"' in block]
    output, errors = start("-c", "\n".join(examples), cwd=tmp_path).communicate()
    assert [line.split()[0] for line in output.splitlines()] == ["dog"] * 3, errors


@pytest.mark.thorough
def test_a_backbone_with_a_readout_converts(support, tmp_path):
    changes = {"dataset": "glyphs", "validate_on": "", "filters": 4, "crop_size": 32, "validation_tasks": 2}
    run = metashot.pretrain("resnet_imagenet900", workdir=tmp_path / "run", steps=2, batch_size=8, settings=changes)
    assert_both_files_agree_with(Classifier(backbone=run).fit(support), tmp_path)
