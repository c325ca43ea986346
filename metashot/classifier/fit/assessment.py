"""How far a classifier can be trusted, from cross-validation on its own support set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from metashot.classifier.fit.heads import Fitter
from metashot.classifier.fit.score import Score

_FOLDS = 5
_LEAST_BURSTS = 3  # a class, on average, where a third of the photos are near-copies
_SUSPICIOUS_ODDS = 10  # another class's probability over that of the photo's own


class Suspect(NamedTuple):
    photo: int
    looks_like: int
    probability: float


@dataclass(frozen=True)
class Assessment:
    score: Score | None  # None if too few photos are distinct
    sharpness: float  # multiplies the head's logits
    suspects: list[Suspect]  # photos that look mislabelled, the likeliest first
    copies: list[tuple[int, int]]  # (photo, the earlier one that it repeats)
    unchecked: list[int]  # classes with one distinct photo, which cannot be held out
    photos: list[int]  # those of the score
    confidences: list[float]  # of each, in its likeliest class


def _folds(labels: np.ndarray) -> np.ndarray:
    """Gives each photo its fold, or -1 if it is its class's only one.

    Neighbours share a fold, since photos with adjacent names are often a burst.
    """
    folds = np.full(len(labels), -1)
    for label, count in enumerate(np.bincount(labels)):
        if count > 1:
            folds[labels == label] = np.arange(count) * min(_FOLDS, count) // count
    return folds


def _sharpness(logits: np.ndarray, labels: np.ndarray, spread: float) -> float:
    """Fits a temperature (Guo et al., 2017), with a prior."""

    def cost(logarithm: float) -> float:
        likelihoods = log_softmax(np.exp(logarithm) * logits, 1)[np.arange(len(labels)), labels]
        return logarithm**2 / (2 * spread**2) - likelihoods.sum()

    return float(np.exp(minimize_scalar(cost, bounds=(-8, 8), method="bounded").x))


class HeldOut(NamedTuple):
    photos: np.ndarray
    logits: np.ndarray  # of each, from a head that has not seen it
    unchecked: list[int]


def hold_out(
    head: Fitter, rows: np.ndarray, labels: np.ndarray, copies: Mapping[int, int], asked: np.ndarray | None = None
) -> HeldOut:
    """Cross-validates. With `asked`, each photo's row there is classified in the place of its own."""
    # A copy within a class would vouch for its own original.
    photos = np.array(
        [photo for photo, label in enumerate(labels) if photo not in copies or labels[copies[photo]] != label]
    )
    asked = (rows if asked is None else asked)[photos]
    rows, labels = rows[photos], labels[photos]
    folds, logits = _folds(labels), np.zeros((len(labels), labels.max() + 1))
    for fold in range(folds.max() + 1):
        logits[folds == fold] = head(rows[folds != fold], labels[folds != fold])(tf.constant(asked[folds == fold]))
    return HeldOut(photos[folds >= 0], logits[folds >= 0], sorted(labels[folds < 0].tolist()))


def _is_mostly_bursts(labels: np.ndarray, copies: Mapping[int, int]) -> bool:
    """Says whether many photos are near-copies.

    The photos that are left are then likely to be near-copies too, which were not recognised.
    """
    repeats = sum(labels[copy] == labels[original] for copy, original in copies.items())
    return 3 * repeats >= len(labels) and len(labels) - repeats < _LEAST_BURSTS * (labels.max() + 1)


def assess(
    head: Fitter, rows: np.ndarray, labels: np.ndarray, copies: Mapping[int, int], sharpness: float | None = None
) -> Assessment:
    """Cross-validates a head on its support.

    With a `sharpness`, the classifier is one that has been calibrated before.
    """
    photos, logits, unchecked = hold_out(head, rows, labels, copies)
    if not len(photos) or _is_mostly_bursts(labels, copies):
        return Assessment(None, sharpness or 1.0, [], list(copies.items()), unchecked, [], [])
    labels = labels[photos]
    sharpness = sharpness or _sharpness(logits, labels, head.gain_spread)
    probabilities = softmax(sharpness * logits, 1)
    suspects = [
        Suspect(int(photo), int(own.argmax()), float(own.max()))
        for photo, label, own in zip(photos, labels, probabilities, strict=True)
        if own.max() > _SUSPICIOUS_ODDS * own[label]
    ]
    suspects.sort(key=lambda suspect: -suspect.probability)
    score = Score(labels.tolist(), logits.argmax(1).tolist(), cross_validated=True)
    confidences = probabilities.max(1).tolist()
    return Assessment(score, sharpness, suspects, list(copies.items()), unchecked, photos.tolist(), confidences)
