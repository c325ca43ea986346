"""How far a classifier can be trusted, from cross-validation on its own support set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, log_softmax, softmax

from metashot.classifier.fit.heads import Fitter

_FOLDS = 5
_SUSPICIOUS_ODDS = 10  # another class's probability over that of the photo's own


@dataclass(frozen=True)
class Score:
    """Predictions against known labels. Classes are numbers."""

    truth: list[int]
    predicted: list[int]
    cross_validated: bool = False

    @property
    def photos(self) -> int:
        return len(self.truth)

    @property
    def correct(self) -> int:
        return int(np.equal(self.truth, self.predicted).sum())

    @property
    def accuracy(self) -> float:
        return 100 * self.correct / self.photos

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, at 95%, in percent. It stays wide when all of few photos are right.

        Cross-validated photos are judged by each other, so their mistakes go together: each class counts one fewer.
        """
        trials = self.photos - len(set(self.truth)) * self.cross_validated
        right, wrong = (trials * photos / self.photos for photos in (self.correct, self.photos - self.correct))
        low = betaincinv(right, wrong + 1, 0.025) if right else 0
        high = betaincinv(right + 1, wrong, 0.975) if wrong else 1
        return 100 * float(low), 100 * float(high)

    @property
    def counts(self) -> Counter[tuple[int, int]]:
        """Photos by (true, predicted) class."""
        return Counter(zip(self.truth, self.predicted, strict=True))

    @property
    def confusions(self) -> list[tuple[int, int, int]]:
        """(true class, predicted class, photos), the commonest first."""
        return [(true, taken, count) for (true, taken), count in self.counts.most_common() if true != taken]

    @property
    def weakest(self) -> list[tuple[int, int, int, int]]:
        """(class, photos right, photos, the class that it is most taken for), the worst first."""
        photos, counts, taken_for = (
            Counter(self.truth),
            self.counts,
            {true: taken for true, taken, _ in self.confusions[::-1]},
        )
        rows = [(true, counts[true, true], photos[true], taken) for true, taken in sorted(taken_for.items())]
        return sorted(rows, key=lambda row: row[1] / row[2])


class Suspect(NamedTuple):
    photo: int
    looks_like: int
    probability: float


@dataclass(frozen=True)
class Assessment:
    score: Score | None  # None if no class has two distinct photos
    sharpness: float  # multiplies the head's logits
    suspects: list[Suspect]  # photos that look mislabelled, the likeliest first
    copies: list[tuple[int, int]]  # (photo, the earlier one that it repeats)
    unchecked: list[int]  # classes with one distinct photo, which cannot be held out


def _folds(labels: np.ndarray) -> np.ndarray:
    """-1 for a class's only photo. Neighbours share a fold, since photos with adjacent names are often a burst."""
    folds = np.full(len(labels), -1)
    for label, count in enumerate(np.bincount(labels)):
        if count > 1:
            folds[labels == label] = np.arange(count) * min(_FOLDS, count) // count
    return folds


def _sharpness(logits: np.ndarray, labels: np.ndarray, spread: float) -> float:
    """Temperature scaling (Guo et al., 2017), with a prior."""

    def cost(logarithm: float) -> float:
        likelihoods = log_softmax(np.exp(logarithm) * logits, 1)[np.arange(len(labels)), labels]
        return logarithm**2 / (2 * spread**2) - likelihoods.sum()

    return float(np.exp(minimize_scalar(cost, bounds=(-8, 8), method="bounded").x))


class HeldOut(NamedTuple):
    photos: np.ndarray
    logits: np.ndarray  # of each, from a head that has not seen it
    unchecked: list[int]


def hold_out(head: Fitter, rows: np.ndarray, labels: np.ndarray, copies: Mapping[int, int]) -> HeldOut:
    # A copy within a class would vouch for its own original.
    photos = np.array(
        [photo for photo, label in enumerate(labels) if photo not in copies or labels[copies[photo]] != label]
    )
    rows, labels = rows[photos], labels[photos]
    folds, logits = _folds(labels), np.zeros((len(labels), labels.max() + 1))
    for fold in range(folds.max() + 1):
        logits[folds == fold] = head(rows[folds != fold], labels[folds != fold])(tf.constant(rows[folds == fold]))
    return HeldOut(photos[folds >= 0], logits[folds >= 0], sorted(labels[folds < 0].tolist()))


def assess(head: Fitter, rows: np.ndarray, labels: np.ndarray, copies: Mapping[int, int]) -> Assessment:
    photos, logits, unchecked = hold_out(head, rows, labels, copies)
    if not len(photos):
        return Assessment(None, 1.0, [], list(copies.items()), unchecked)
    labels = labels[photos]
    sharpness = _sharpness(logits, labels, head.gain_spread)
    suspects = [
        Suspect(int(photo), int(probabilities.argmax()), float(probabilities.max()))
        for photo, label, probabilities in zip(photos, labels, softmax(sharpness * logits, 1), strict=True)
        if probabilities.max() > _SUSPICIOUS_ODDS * probabilities[label]
    ]
    suspects.sort(key=lambda suspect: -suspect.probability)
    score = Score(labels.tolist(), logits.argmax(1).tolist(), cross_validated=True)
    return Assessment(score, sharpness, suspects, list(copies.items()), unchecked)
