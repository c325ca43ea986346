"""The baseline that every result stands beside."""

import numpy as np
import tensorflow as tf

from metashot.learners.base import Predictor
from metashot.models.layers import class_means


class NearestCentroid(Predictor):
    """Cosine to each class's mean, after subtracting the training split's mean and L2-normalising."""

    transductive = False

    def __init__(self, mean_row: np.ndarray) -> None:
        self.mean = tf.constant(np.ravel(mean_row), tf.float32)

    def directions(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(tf.cast(tf.reshape(rows, [*rows.shape[:2], -1]), tf.float32) - self.mean, -1)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return tf.math.l2_normalize(class_means(self.directions(support), tf.one_hot(labels, way)), -1)

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return tf.matmul(self.directions(query), adapted, transpose_b=True)
