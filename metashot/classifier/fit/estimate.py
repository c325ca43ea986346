"""The accuracy to expect on the photos at hand, without their true classes.

Cross-validation cannot see that new photos differ from the support's. Their calibrated confidence shows it, though
only in part. The constants were chosen on validation photos, as they are and under three kinds of change.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from metashot.classifier.fit.score import Score

_FURTHER_FALL = 0.75  # of the accuracy, for each point by which the confidence falls (Guillory et al., 2021)
_DOUBT_OF_A_FALL = 0.5
_LEAST_MARGIN = 0.11  # at one photo a class; it shrinks with their square root
_PRIOR_PHOTOS = 10  # that a prior on the temperature is worth, if its deviation is 1
_WORTH_OF_A_QUERY = 1.5  # in trials: its confidence already tells part of whether it is right


class Judged(NamedTuple):
    confidence: float
    has_class: bool  # otherwise it was set aside


class Estimate(NamedTuple):
    """In percent of its photos. One that is set aside is not right."""

    accuracy: float
    low: float
    high: float
    wrong: float
    set_aside: float
    photos: int


def like_the_support(score: Score) -> Estimate:
    wrong, set_aside = (100 * photos / score.photos for photos in (score.wrong, score.set_aside))
    return Estimate(score.accuracy, *score.interval, wrong, set_aside, score.photos)


def _confidences(photos: Sequence[Judged]) -> list[float]:
    return [photo.confidence for photo in photos if photo.has_class]


def for_new_photos(photos: Sequence[Judged], held_out: Sequence[Judged], classes: int, gain_spread: float) -> Estimate:
    """Estimates their accuracy.

    `held_out` are the support photos in cross-validation; `gain_spread` is that of the temperature's prior.
    """
    confidences = _confidences(photos)
    if not confidences:
        return Estimate(0.0, 0.0, 0.0, 0.0, 100.0, len(photos))
    confidence = float(np.mean(confidences))
    fall = max(0.0, float(np.mean(_confidences(held_out) or confidences)) - confidence)
    right = max(confidence - _FURTHER_FALL * fall, 1 / classes)

    # The temperature is uncertain by its few photos, and the share that is right by its own. Jeffreys's interval.
    behind_temperature = len(held_out) + _PRIOR_PHOTOS / gain_spread**2
    trials = 1 / (1 / behind_temperature + 1 / (_WORTH_OF_A_QUERY * len(confidences)))
    low, high = betaincinv(trials * right + 0.5, trials * (1 - right) + 0.5, [0.025, 0.975]).tolist()
    # Many photos make that narrow, but they do not make the confidence unbiased.
    margin = _LEAST_MARGIN / math.sqrt(len(held_out) / classes) + _DOUBT_OF_A_FALL * fall
    low, high = max(0.0, min(low, right - margin)), min(1.0, max(high, right + margin))

    kept = 100 * len(confidences) / len(photos)
    return Estimate(kept * right, kept * low, kept * high, kept * (1 - right), 100 - kept, len(photos))
