import io

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from metashot import Classifier
from metashot.classifier.fit.assessment import assess
from metashot.classifier.fit.estimate import Judged, for_new_photos
from metashot.classifier.photos.bursts import with_bursts
from metashot.classifier.photos.duplicates import find_copies
from tests.classifier.photos import photo
from tests.classifier.test_assessment import HEAD, features

pytestmark = [pytest.mark.xdist_group("classifier"), pytest.mark.usefixtures("eagerly")]


def estimate_and_truth(shots, signal_of_queries):
    rows, labels = features([shots] * 10, signal=0.6)
    found, (queries, truth) = assess(HEAD, rows, labels, {}), features([60] * 10, signal_of_queries, seed=1)
    chances = softmax(found.sharpness * HEAD(rows, labels)(queries).numpy(), 1)
    new, held_out = ([Judged(one, True) for one in part] for part in (chances.max(1), found.confidences))
    return for_new_photos(new, held_out, 10, HEAD.gain_spread), 100 * np.mean(chances.argmax(1) == truth), found.score


def test_the_estimate_follows_queries_that_are_harder_than_the_support():
    estimate, truth, cross_validated = estimate_and_truth(10, signal_of_queries=0.4)
    assert estimate.low < truth < estimate.high < cross_validated.accuracy


def test_the_interval_covers_the_truth_and_narrows_with_more_photos():
    (few, of_few, _), (many, of_many, _) = (estimate_and_truth(shots, 0.6) for shots in (5, 30))
    assert (few.low < of_few < few.high, many.low < of_many <= many.high) == (True, True)
    assert many.high - many.low < (few.high - few.low) / 2


def scene(number):
    blotches = np.random.default_rng(number).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize((400, 300), Image.Resampling.BICUBIC)


def five_crops(image, share):
    width, height = (round(share * side) for side in image.size)
    corners = [(x * (400 - width) // 2, y * (300 - height) // 2) for x, y in ((0, 0), (2, 0), (1, 1), (0, 2), (2, 2))]
    return [image.crop((left, top, left + width, top + height)) for left, top in corners]


def thumbnail(image):
    file = io.BytesIO()
    image.resize((128, 96)).save(file, "JPEG", quality=80)
    return file.getvalue()


@pytest.mark.parametrize("share", [0.98, 0.9, 0.75])
def test_crops_of_one_photo_are_a_burst_and_shots_of_a_fixed_camera_are_not(share):
    fixed = [Image.fromarray(photo(0, number)) for number in range(4)]
    thumbnails = list(map(thumbnail, [*five_crops(scene(0), share), scene(0), scene(1), *fixed]))
    labels = np.repeat([0, 1], [7, 4])
    assert with_bursts({}, thumbnails, features([11], 0)[0], labels) == dict.fromkeys(range(1, 6), 0)


def test_one_burst_a_class_gives_no_estimate(backbone):
    crops = [crop for number in range(3) for crop in five_crops(scene(number), 0.85)]
    classifier = Classifier(backbone=backbone).fit(crops, np.repeat(range(3), 5))
    assert (classifier.assessment_["accuracy"], classifier.estimate([scene(4)])) == (None, None)
    assert len(classifier.assessment_["duplicates"]) == 12


def test_fields_that_share_only_a_straight_border_and_tiles_of_open_water_are_no_duplicates():
    def tile(number):
        random = np.random.default_rng(number)
        down, across = np.indices((64, 64))
        is_beyond = down + across > random.integers(50, 78)
        colours = np.where(is_beyond[..., None], random.integers(30, 90, 3), random.integers(140, 220, 3))
        return Image.fromarray((colours + random.normal(0, 4, (64, 64, 1))).astype(np.uint8))

    water = Image.new("RGB", (64, 64), (24, 41, 72))
    thumbnails = list(map(thumbnail, [*map(tile, range(8)), water, water]))
    assert with_bursts(find_copies(thumbnails), thumbnails, features([10], 0)[0], np.zeros(10, int)) == {}
