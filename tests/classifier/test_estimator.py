import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sklearn.base
from PIL import ExifTags, Image
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import estimator_checks

import metashot
from metashot import Classifier, DataError, UserError
from metashot.classifier.fit import model
from metashot.data.features import LEO_ORIGIN
from metashot.runs.checkpoint import Checkpoint
from metashot.training.loop import Trainer
from tests.classifier.photos import SHOTS, photo, queries, write_photos
from tests.helpers import ROOT, TINY

pytestmark = pytest.mark.xdist_group("classifier")
STORED = ROOT / "tests" / "stored"


def test_folders_in_names_out(classifier):
    assert classifier.classes_.tolist() == sorted(SHOTS)
    assert classifier.predict([photo(label, 20) for label in range(3)]).tolist() == list(SHOTS)
    assert classifier.score([photo(0, 20), photo(1, 20)], ["cat", "cat"]) == 0.5
    assert classifier.assessment_["accuracy"] == 100
    assert classifier.predict([]).shape == (0,)


def test_paths_pil_images_and_arrays_give_the_same_probabilities(classifier, tmp_path):
    pixels, exif = queries()[0], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.JPG", "PNG", exif=exif)
    with Image.open(tmp_path / "turned.JPG") as opened:
        forms = [tmp_path / "turned.JPG", str(tmp_path / "turned.JPG"), opened, opened, pixels.astype(int)]
        forms += [pixels.astype(np.uint16) * 257, np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])]
        assert (classifier.predict_proba(forms) == classifier.predict_proba(pixels)).all()
        assert opened.size == pixels.shape[:2]  # the caller's image is still open, and unturned
    assert (classifier.predict_proba(np.stack([pixels] * 2)) == classifier.predict_proba([pixels] * 2)).all()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([np.zeros((8, 8, 3))], "image 0 is of type float64"),
        ([np.zeros((3, 8, 8), np.uint8)], "channels last"),
        (np.zeros((5, 64), np.uint8), "one grey image or flattened ones"),
        ([None], "NoneType"),
        (["absent.png"], r"absent.png \(No such file"),
        (ROOT / "tests", "is a folder"),
    ],
)
def test_what_is_not_an_image_is_named(classifier, images, message):
    with pytest.raises(DataError, match=message):
        classifier.predict(images)


def test_scikit_learns_conventions(backbone):
    fresh = sklearn.base.clone(Classifier(backbone=backbone))
    with pytest.raises(NotFittedError):
        fresh.predict(queries())
    with pytest.raises(UserError, match="2 images, but labels of shape"):
        fresh.fit(queries()[:2], [1])
    assert fresh.fit([photo(0, 0), photo(1, 0)], [10, 9]).predict([photo(0, 1), photo(1, 1)]).tolist() == [10, 9]
    assert fresh.assessment_["accuracy"] is None


def test_too_many_photos_are_refused_before_any_is_read(backbone, monkeypatch):
    monkeypatch.setattr(model, "_MOST_PHOTOS", 3)
    with pytest.raises(DataError, match="4 photos of 2 classes, past this model's limit of 3"):
        Classifier(backbone=backbone).fit(["absent.png"] * 4, [0, 0, 1, 1])


def assert_no_query_sees_another(classifier):
    together = classifier.predict_proba(queries())
    assert np.ptp(together, axis=0).max() > 1e-4
    np.testing.assert_allclose(together.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(classifier.predict_proba(queries()[::-1])[::-1], together, rtol=0, atol=1e-5)
    np.testing.assert_allclose(classifier.predict_proba(queries()[2]), together[2:3], rtol=0, atol=1e-5)


def test_no_query_sees_another(classifier):
    assert_no_query_sees_another(classifier)


def test_a_raml_run_predicts_through_its_own_backbone_and_needs_its_way(tmp_path):
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    shutil.copy(STORED / "raml_v1.npz", tmp_path / "run/checkpoints/best.npz")
    classifier, five = Classifier(ckpt=tmp_path / "run"), write_photos(tmp_path / "five", dict.fromkeys("abcde", 2))
    with pytest.raises(UserError, match=r"its backbone\.npz is missing"):
        classifier.fit(five)
    shutil.copy(STORED / "backbone_v1.npz", tmp_path / "run/backbone.npz")
    assert_no_query_sees_another(classifier.fit(five))
    with pytest.raises(UserError, match=r"has 3 classes, but .* each of the 5 .* settings={'way': '3'}"):
        classifier.fit(write_photos(tmp_path / "three"))


def test_an_awgim_run_on_embedded_features_keeps_their_backbone_and_takes_any_way(backbone, tmp_path, monkeypatch):
    images = write_photos(tmp_path / "images", dict.fromkeys("abcdef", 3))
    metashot.embed(backbone, images, tmp_path / "features")
    monkeypatch.setattr(Trainer, "_loop", lambda *_: None)  # the first checkpoint is enough
    settings = {**TINY, "way": 2, "hidden": 8, "heads": 2}
    run = metashot.train(
        "awgim_mini_1shot", workdir=tmp_path / "run", data_dir=tmp_path / "features", settings=settings
    )
    shutil.rmtree(tmp_path / "features")
    classifier = Classifier(ckpt=run).fit(write_photos(tmp_path / "support", {"a": 1, "b": 2, "c": 1}))
    assert_no_query_sees_another(classifier)
    shutil.copy(STORED / "backbone_v1.npz", run / "backbone.npz")
    with pytest.raises(UserError, match="not the backbone that"):
        classifier.fit(images)


def test_a_run_that_cannot_classify_photos_is_refused_with_the_reason(support, tmp_path):
    stored = Checkpoint.load(STORED / "awgim_v1.npz")
    leo = replace(
        stored, path=tmp_path / "leo.npz", run=replace(stored.run, data=stored.run.data | {"origin": LEO_ORIGIN})
    )
    leo.save()
    for ckpt, reason in {
        leo.path: "LEO's embeddings, whose extractor was never released",
        stored.path: "features whose extractor it does not hold",
        STORED / "pretrain_v1.npz": "Use backbone=",
    }.items():
        with pytest.raises(UserError, match=reason):
            Classifier(ckpt=ckpt).fit(support)


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
        "check_valid_tag_types",
        "check_estimator_tags_renamed",
    ],
)
def test_scikit_learns_checks_that_need_no_table_of_numbers(check):
    getattr(estimator_checks, check)("Classifier", Classifier())


def test_it_keeps_scikit_learns_conventions_for_data(backbone, support):
    paths = np.array([str(path) for path in sorted(support.rglob("*.png"))])[:, None]
    labels = np.array([Path(path).parent.name for path in paths[:, 0]])[:, None]
    with pytest.warns(DataConversionWarning):
        fitted = Classifier(backbone=backbone).fit(paths, labels)
    np.testing.assert_allclose(fitted.predict_proba(paths).sum(1), 1, rtol=0, atol=1e-12)
    with pytest.raises(ValueError, match="continuous"):
        fitted.fit(paths, np.linspace(0, 1, len(paths)))
