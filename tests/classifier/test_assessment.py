import io

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from scipy.stats import binomtest

from metashot.classifier.fit.assessment import assess
from metashot.classifier.fit.heads import LOGISTIC, Fitter
from metashot.classifier.fit.score import Score
from metashot.classifier.photos.duplicates import find_copies
from metashot.heads.logistic import Logistic
from tests.classifier.photos import photo

HEAD = Fitter(Logistic(**LOGISTIC), 5.5, 0.28)


def features(counts, signal, seed=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    centres = signal * np.random.default_rng(0).normal(size=(len(counts), 64))
    return (centres[labels] + np.random.default_rng(seed + 1).normal(size=(len(labels), 64))).astype(np.float32), labels


@pytest.mark.parametrize("counts", [(2, 7), (1, 3, 6)])
def test_the_head_is_the_optimum_of_balanced_multinomial_regression(counts):
    rows, labels = features(counts, 0.5)
    directions = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    centred = directions - np.mean([directions[labels == label].mean(0) for label in set(labels)], 0)
    gram, other = directions @ directions.T, labels[:, None] != labels
    share = 1 / np.array(counts)[labels]
    spread = 1 - np.average(gram[other], weights=np.outer(share, share)[other])
    logits = Fitter(Logistic(**LOGISTIC))(rows, labels)(rows).numpy()
    residuals = (np.eye(len(counts))[labels] - softmax(logits, 1)) * share[:, None] * np.mean(counts)
    np.testing.assert_allclose(logits, 10 * centred @ centred.T @ residuals / spread, atol=2e-3)


@pytest.mark.parametrize("right", [0, 20, 25])
def test_the_interval_is_the_exact_binomial_one_and_wider_when_cross_validated(right):
    exact = binomtest(right, 25).proportion_ci(method="exact")
    truth, predicted = [0] * 25, [0] * right + [1] * (25 - right)
    assert Score(truth, predicted).interval == pytest.approx((100 * exact.low, 100 * exact.high))
    assert np.ptp(Score(truth, predicted, cross_validated=True).interval) > 100 * np.ptp(exact)


def test_noise_is_estimated_at_chance_and_makes_the_probabilities_modest():
    rows, labels = features([15] * 4, signal=0)
    found = assess(HEAD, rows, labels, {})
    assert found.score.interval[0] < 25 < found.score.interval[1]
    logits = HEAD(rows, labels)(features([50] * 4, 0, seed=1)[0]).numpy()
    assert softmax(found.sharpness * logits, 1).max(1).mean() < 0.4 < 0.6 < softmax(logits, 1).max(1).mean()


def test_a_wrong_label_is_found_with_its_true_class():
    rows, labels = features([5, 5, 5], signal=1.5)
    assert assess(HEAD, rows, labels, {}).suspects == []
    labels[2] = 1
    found = assess(HEAD, rows, labels, {})
    assert [suspect[:2] for suspect in found.suspects] == [(2, 0)]
    assert found.score.confusions == [(1, 0, 1)]


def test_a_copy_does_not_vouch_for_its_original():
    rows, labels = features([1, 1, 3], signal=0)
    found = assess(HEAD, np.concatenate([rows, rows[:2]]), np.append(labels, [0, 1]), {5: 0, 6: 1})
    assert (found.score.truth, found.unchecked, found.copies) == ([2, 2, 2], [0, 1], [(5, 0), (6, 1)])


def test_copies_are_found_after_resizing_but_a_changed_detail_is_another_photo():
    def jpeg(pixels, size=(96, 72), quality=80):
        file = io.BytesIO()
        Image.fromarray(pixels).resize(size).save(file, "JPEG", quality=quality)
        return file.getvalue()

    scratched = photo(0, 0)
    scratched[10:13, 10:13] ^= 128
    thumbnails = [jpeg(photo(0, 0)), jpeg(photo(0, 1)), jpeg(scratched), jpeg(photo(0, 0), (128, 96), 70)]
    assert find_copies(thumbnails) == {3: 0}
