"""Nearest centroid and logistic regression as runs, so that they are scored and compared as any method is."""

import keras
import tensorflow as tf

from metashot.configs.feature_settings import CentroidSettings, LogisticSettings
from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.learners.base import Learner, Update, accuracy, cross_entropy
from metashot.learners.centroid import NearestCentroid

_ITERATIONS = 300  # ample down to a penalty of 0.01


class CentroidLearner(NearestCentroid, Learner):
    def __init__(self, settings: CentroidSettings, row_shape: tuple[int, ...]) -> None:
        self.settings, self.model = settings, keras.Model(name=settings.method)
        with keras.name_scope(settings.method):
            self._add_weights(row_shape)
        self.model.built = True

    def _add_weights(self, row_shape: tuple[int, ...]) -> None:
        self.mean = self.model.add_weight(shape=row_shape, initializer="zeros", trainable=False, name="mean")

    def calibrate(self, train: LabelledSet) -> None:
        self.mean.assign(train.mean_row())

    def update(self, episodes: Episodes) -> Update:
        """The direction is constant: a step moves to the next setting to validate, if there is one to choose."""
        logits, labels = self.logits(episodes, self.settings.way), episodes.query_labels
        metrics = {"loss/total": cross_entropy(logits, labels), "accuracy/query": accuracy(logits, labels)}
        return Update([tf.ones_like(variable) for variable in self.trainable_variables], metrics)


class LogisticLearner(CentroidLearner):
    """Minimises the summed cross-entropy plus penalty · |W|² / 2 on the centroid's directions, with no intercept."""

    settings: LogisticSettings

    def _add_weights(self, row_shape: tuple[int, ...]) -> None:
        super()._add_weights(row_shape)
        self._exponent = self.model.add_weight(shape=(), initializer="zeros", name="penalty_exponent")

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        """Nesterov's method. W stays a combination of the support rows, so only its coefficients [B,S,N] move."""
        rows, members = self.directions(support), tf.one_hot(labels, way)
        penalty = self.settings.first_penalty * 10 ** tf.convert_to_tensor(self._exponent)
        gram = tf.matmul(rows, rows, transpose_b=True)
        curvature = penalty + tf.reduce_max(tf.reduce_sum(tf.abs(gram), 2, keepdims=True), 1, keepdims=True) / 2
        root = tf.sqrt(penalty / curvature)

        def descend(step: tf.Tensor, reached: tf.Tensor, ahead: tf.Tensor) -> tuple[tf.Tensor, ...]:
            moved = ahead - (tf.nn.softmax(gram @ ahead) - members + penalty * ahead) / curvature
            return step + 1, moved, moved + (1 - root) / (1 + root) * (moved - reached)

        zeros = tf.zeros_like(members)
        coefficients = tf.while_loop(lambda step, *_: step < _ITERATIONS, descend, (0, zeros, zeros))[1]
        return tf.matmul(coefficients, rows, transpose_a=True)
