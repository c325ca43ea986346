import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metashot import Classifier
from metashot.classifier.fit.heads import Fitter, head_for
from metashot.classifier.fit.rejection import Familiarity, Rejection, held_out_familiarity, photos_needed, set_rejection
from metashot.classifier.photos.altering import altered
from tests.classifier.photos import SHOTS, photo, rows, write_photos
from tests.classifier.test_assessment import features
from tests.data.images.samples import png, write

pytestmark = pytest.mark.xdist_group("classifier")


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_about_the_rate_of_known_photos_is_lost_and_other_classes_are_rejected(rate):
    head, (support, labels) = Fitter(Familiarity()), features([40] * 8, signal=1)
    rejection = set_rejection(held_out_familiarity(head, support, labels, {}), labels, rate)
    new, classes = features([300] * 12, signal=1, seed=1)
    is_rejected = head(support, labels)(new).numpy().max(1) < rejection.threshold
    share, low, high = rejection.expected
    assert share == pytest.approx(rate, abs=0.003)
    assert low < is_rejected[classes < 8].mean() < high
    assert is_rejected[classes >= 8].mean() > 0.95


def test_a_large_class_does_not_raise_the_threshold_for_the_others():
    def threshold(large):
        familiarities = [*np.linspace(0.3, 0.6, 20), *np.linspace(0.7, 0.9, large)]
        return set_rejection(dict(enumerate(familiarities)), np.repeat([0, 1, 2], [10, 10, large]), 0.1).threshold

    assert threshold(200) == threshold(40) == threshold(10) == pytest.approx(0.3 + 2 * 0.3 / 19)


def test_a_photo_that_is_set_aside_is_not_right(predict, support, tmp_path):
    write_photos(tmp_path / "test", {"cat": 3, "dog": 3}, first=20)
    for number in range(3):
        write(tmp_path / f"test/dog/strange{number}.png", png(photo(3, number)))
    flags = "--test=test", "--reject=0.05", "--csv=labels.csv", "--summary=summary.json", "--report=report.html"
    said = predict("--support=support", *flags).out
    right = sum(path.split("/")[1] == label for path, label, _ in rows("labels.csv")[1:])
    summary, page = json.loads(Path("summary.json").read_text()), Path("report.html").read_text()
    assert 5 <= right <= 6
    assert f"{right} of 9 right, 0 wrong, {9 - right} set aside" in said
    assert f"{right} right, 0 wrong, {9 - right} set aside" in page
    assert re.search(r"Weakest classes.*?dog</bdi></button></td><td class=.number.>[23] of 6</td><td>[34]<", page, re.S)
    assert summary["test"]["accuracy"] == pytest.approx(100 * right / 9)
    assert summary["rejection"] == pytest.approx({"expected_loss": 100 / 13, "measured_loss": 100 - 100 * right / 9})
    assert summary["estimate"]["high"] <= 100 * right / 9 + 1e-9


@pytest.mark.parametrize("rate", [0.01, 0.03, 0.05, 0.1])
def test_the_photos_that_are_asked_for_are_just_enough(rate):
    assert [Rejection(rate, 0, photos_needed(rate) - fewer).rank for fewer in (0, 1)] == [1, 0]


def test_the_default_head_whitens_once_there_are_photos_enough():
    assert [head_for("run", None, photos, 10).method for photos in (59, 60)] == ["logistic", "whitened"]


def test_the_command_says_what_it_expects_and_what_happened_and_its_export_rejects_too(predict, support, tmp_path):
    write_photos(tmp_path / "test", {"cat": 4, "dog": 4, "x": 0, "owl": 3}, first=20)
    said = predict("--support=support", "--test=test", "--reject=0.05", "--csv=labels.csv", "--export=export")
    assert re.search(r"should lose 8% .* \(95% interval 0 to 26%\), by 12 .* too few to set 5% exactly", said.out)
    assert re.search(r"known classes' test photos: [01] of 8 .*other classes' test photos: 3 of 3", said.out, re.S)
    assert "no class owl, so those test photos should be rejected" in said.err
    assert [label for _, label, _ in rows("labels.csv")[-3:]] == ["unknown"] * 3
    predict("--classifier=export", "--query=test", "--csv=again.csv")
    assert rows("again.csv") == rows("labels.csv")
    assert (
        "3 of 3 (100%) of the query photos were rejected, far more"
        in predict("--classifier=export", "--query=test/owl").out
    )
    assert "unknown" not in predict("--classifier=export", "--query=test", "--reject=0").out


def test_among_numbers_a_rejected_image_is_minus_one_also_after_pickling(backbone):
    images, labels = zip(*((photo(label, number), label) for label in range(3) for number in range(4)), strict=True)
    classifier = pickle.loads(pickle.dumps(Classifier(backbone=backbone, reject=0.1).fit(images, labels)))
    assert classifier.predict([photo(1, 0), photo(3, 0)]).tolist() == [1, -1]
    known, strange = classifier.score_samples([photo(1, 0), photo(3, 0)])
    assert strange < classifier._fitted.rejection.threshold < known


def dim(folder):
    for path in Path(folder).rglob("*.png"):
        Image.open(path).point(lambda level: 0.6 * level).save(path)


def test_known_photos_set_the_threshold_and_an_export_keeps_them(predict, support, tmp_path, backbone):
    dim(write_photos(tmp_path / "known", dict.fromkeys(SHOTS, 13), first=20))
    shutil.copy(support / "cat/0.png", tmp_path / "known/copy.png")
    flags = "--query=known", "--csv=labels.csv"
    said = predict("--support=support", "--known=known", "--reject=0.1", "--export=export", *flags).out
    assert "by 39 of your known photos" in said
    assert [label for _, label, _ in rows("labels.csv")].count("unknown") in (3, 4)  # the fourth lies on the threshold
    assert "by 39 of your known photos" in predict("--classifier=export", "--reject=0.2", *flags).out
    assert [label for _, label, _ in rows("labels.csv")].count("unknown") in (7, 8)
    in_python = Classifier(backbone=backbone, reject=0.1).fit(support, known="known")
    assert in_python._fitted.rejection == Classifier.load("export")._fitted.rejection
    assert "Add --reject" in predict("--support=support", "--known=known", status=1).err
    assert "there are 0" in predict("--support=support", "--known=support", "--reject=0.1", status=1).err


def test_without_known_photos_the_threshold_allows_for_another_day(predict, support, backbone):
    fitted = Classifier(backbone=backbone, reject=0.1).fit(support)._fitted
    as_they_are = held_out_familiarity(Fitter(Familiarity()), fitted.support.rows, fitted.support.labels, {})
    assert fitted.rejection.threshold < min(as_they_are.values())
    predict("--support=support", "--export=export")
    said = predict("--classifier=export", "--reject=0.1").out
    assert f"{fitted.rejection.threshold:.3f}" in said
    assert "dimmed, turned, blurred and cropped" in said


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (1000, 700)])
def test_an_altered_photo_depends_only_on_its_pixels_and_has_no_blank_corner(size):
    image = Image.new("RGB", size, (200, 200, 200))
    first, second = np.asarray(altered(image)), np.asarray(altered(image))
    np.testing.assert_array_equal(first, second)
    assert 90 < first.min() <= first.max() <= 200
