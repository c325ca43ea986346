"""By default an export holds no photo, a score is of new photos, and the support is what lies on disk."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metashot import Classifier, UserError
from metashot.classifier.export import storage
from metashot.classifier.export.serving import answer
from metashot.classifier.photos.duplicates import are_copies
from tests.classifier.photos import photo, queries, rows, write_photos
from tests.data.images.samples import png, write
from tests.helpers import ROOT

pytestmark = pytest.mark.xdist_group("classifier")


@pytest.fixture(autouse=True)
def without_the_saved_model(monkeypatch, eagerly):
    monkeypatch.setattr(storage, "write_saved_model", lambda *_: None)


def test_an_export_holds_no_photo_and_no_path_and_still_takes_more_photos(predict, support):
    predict("--support=support", "--export=plain")
    predict("--support=support", "--export=kept", "--keep_photos")
    for folder, is_kept in (("plain", False), ("kept", True)):
        content = b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
        assert (b"JFIF" in content, b"support/cat" in content) == (is_kept, is_kept)
    write(support / "cat/0.png", png(photo(0, 77)))  # it replaces the photo that lay there
    write(support / "dog/9.png", png(photo(1, 9)))
    said = predict("--classifier=plain", "--support=support", "--query=support/cat", "--report=report.html")
    assert "Support: 13 photos" in said.out


def test_an_export_that_needs_the_pixels_needs_the_flag(support, tmp_path):
    with pytest.raises(UserError, match="Add `keep_photos`"):
        Classifier.load(ROOT / "tests/stored/eaa8ae3/export_aml").save(tmp_path / "again")


def test_min_probability_is_in_every_export(backbone, support, tmp_path):
    least = float(np.median(Classifier(backbone=backbone).fit(support).predict_proba(queries()).max(1)))
    fitted = Classifier(backbone=backbone, min_probability=least).fit(support)
    fitted.save(tmp_path / "export")
    loaded = Classifier.load(tmp_path / "export")
    served = [answer(loaded._fitted, image)["label"][0].numpy().decode() for image in queries()]
    assert served == loaded.predict(queries()).tolist() == fitted.predict(queries()).tolist()
    assert served.count("unsure") == 2


def test_a_score_is_of_the_true_labels_of_photos_that_the_support_lacks(predict, support):
    write_photos(Path("test"), first=2)
    write(Path("test/cat/wrong.png"), png(photo(1, 60)))
    first = predict("--support=support", "--test=test", "--csv=d.csv", "--csv_details").out
    assert "5 of 7 right" in first
    assert "6 of the test photos are in the support" in first
    assert len(rows("d.csv")) == 1 + 7
    assert "5 of 7 right" in predict("--support=support", "--test=d.csv").out


def test_two_pictures_of_an_even_texture_are_no_copies():
    def forest(seed, quality=80):
        pixels, file = np.random.default_rng(seed).normal((40, 70, 50), 3, (6, 6, 3)), io.BytesIO()
        Image.fromarray(np.uint8(pixels[..., :1] + (0, 30, 10))).resize((64, 64)).save(file, "JPEG", quality=quality)
        return file.getvalue()

    assert (are_copies(forest(0, 95), forest(0, 98)), are_copies(forest(0), forest(1))) == (True, False)


def test_deep_photos_share_their_supports_scale(backbone):
    def flat(level):
        return np.full((20, 20), level, np.uint16) + np.uint16(np.random.default_rng(level).integers(5, size=(20, 20)))

    def probabilities(read):
        fitted = Classifier(backbone=backbone).fit([*map(read, (240, 270, 3900, 4000))], ["dark", "dark", "lit", "lit"])
        return fitted.predict_proba([read(245), read(3950)])

    np.testing.assert_array_equal(probabilities(flat), probabilities(lambda level: np.uint8(flat(level) >> 4)))
