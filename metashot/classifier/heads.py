"""What turns a labelled support set into a function from rows to logits."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import tensorflow as tf
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from metashot.learners.base import Predictor

Logits = Callable[[tf.Tensor], tf.Tensor]  # rows [n,…] to [n,N]


class Head(Protocol):
    def __call__(self, rows: np.ndarray, labels: np.ndarray) -> Logits:
        """Every class has at least one row."""


@dataclass(frozen=True)
class Logistic:
    """Logistic regression on directions, in which every class weighs the same.

    Features are centred, and measured in the mean distance between classes, so one `strength` suits all backbones.
    """

    gain: float  # of the logits at one shot
    gain_decay: float = 0.28  # more shots make the regression surer by itself, so the gain falls as this power
    strength: float = 10.0  # scikit-learn's C

    def __call__(self, rows: np.ndarray, labels: np.ndarray) -> Logits:
        directions, counts = normalize(rows.astype(np.float64)), np.bincount(labels)
        way = len(counts)
        centroids = np.array([directions[labels == label].mean(0) for label in range(way)])
        centre = centroids.mean(0)
        cosine_between_classes = (way**2 * centre @ centre - np.square(centroids).sum()) / (way * (way - 1))
        unit = np.sqrt(max(1 - cosine_between_classes, 1e-6))

        # For two classes scikit-learn fits the difference of their weights, whose penalty is twice the pair's.
        strength = self.strength * (2 if way == 2 else 1)
        regression = LogisticRegression(
            C=strength, fit_intercept=False, class_weight="balanced", tol=1e-6, max_iter=500
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")  # few shots are the point
            weights = regression.fit((directions - centre) / unit, labels).coef_
        weights = np.concatenate([-weights, weights]) / 2 if way == 2 else weights
        kernel = (weights.T * self.gain * counts.mean() ** -self.gain_decay / unit).astype(np.float32)
        return lambda queries: (tf.math.l2_normalize(queries, -1) - centre.astype(np.float32)) @ kernel


@dataclass(frozen=True)
class Adapting:
    """A learner, which must be inductive."""

    predictor: Predictor

    def __call__(self, rows: np.ndarray, labels: np.ndarray) -> Logits:
        way = int(labels.max()) + 1
        adapted = self.predictor.adapt(tf.constant(rows[None]), tf.constant(labels[None], tf.int32), way)
        return lambda queries: self.predictor.predict(adapted, queries[None])[0]
