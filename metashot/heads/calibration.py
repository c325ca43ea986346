""" "Free Lunch for Few-shot Learning: Distribution Calibration" (Yang et al., 2021).

Each support row borrows the spread of the nearest training classes, and a logistic regression is fitted to rows that
are drawn from there.
"""

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from metashot.data.labelled import LabelledSet
from metashot.heads.base import Head, euclidean_logits, inner_products, one_hot_like
from metashot.heads.logistic import fit_with_intercept
from metashot.heads.predictor import PADDING
from metashot.models.losses import row_weights
from metashot.presets.limits import within
from metashot.utils.errors import UserError

_MOST_BYTES, _CURVATURE_A_ROW = 4 * 2**30, 0.05


class Calibration(Head):
    name = "calibration"
    takes_padding = True
    needs_non_negative = needs_training_classes = True
    tuning: ClassVar = {"neighbours": (2, 1, 4)}

    neighbours: int = within(2, 1, 100)
    spread: float = within(0.21, 0)  # added to every entry of a covariance
    draws: int = within(750, 1, 10_000)  # a class

    def calibrate(self, train: LabelledSet) -> None:
        """Samples each class's Gaussian, once. A sum of such draws has the sum of their covariances."""
        width = train.rows[0].size
        if (
            4 * width * max(len(train.classes) * self.draws, 8 * width) > _MOST_BYTES
            or len(train.classes) < self.neighbours
        ):
            raise UserError(
                f"calibration cannot draw {self.draws} rows of {width:,} features for each of {len(train.classes):,} "
                "training classes: it takes at least `neighbours` classes, and at most 4 GiB. Lower draws."
            )
        random, means = np.random.RandomState(0), []
        noise = np.zeros((len(train.classes), self.draws, width), np.float32)
        for number, rows in enumerate(train.rows_by_class()):
            rows = rows.reshape(len(rows), -1).astype(np.float32)
            means.append(rows.mean(0))
            mixing = random.standard_normal((self.draws, len(rows))).astype(np.float32)
            noise[number] = mixing @ (rows - means[-1]) / max(len(rows) - 1, 1) ** 0.5
            noise[number] += self.spread**0.5 * random.standard_normal((self.draws, 1))
        self.means, self.noise = tf.constant(np.array(means)), tf.Variable(noise, trainable=False)
        some = noise[:, :: max(1, len(means) * self.draws // 8_000)].reshape(-1, width)
        spread = some.T @ some / len(some) + np.cov(np.transpose(means)) / 3
        curvature = np.eye(width + 1)  # a guess, which speeds the regression up; its last row is the intercept's
        curvature[:-1, :-1] += _CURVATURE_A_ROW * self.draws * spread
        curvature[-1, -1] = _CURVATURE_A_ROW * self.draws * np.trace(spread) / 4
        self.metric = tf.constant(np.linalg.inv(curvature), tf.float32)

    def largest_tensor_size(self, way: int, shot: int, query: int) -> int:
        return way * self.draws * self.means.shape[-1]

    def _origins(self, labels: tf.Tensor, way: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Shares the draws among the support rows. Returns each draw's row [B,n] and its label, or `PADDING`."""
        rows = tf.reduce_sum(tf.cast(labels != PADDING, tf.int32), 1, keepdims=True)
        classes = tf.reduce_max(labels, 1, keepdims=True) + 1
        draws_a_row = tf.clip_by_value(self.draws * classes // rows, 1, self.draws)
        origins = tf.range(max(self.draws * way, labels.shape[1])) // draws_a_row
        is_drawn = origins < rows
        origins = tf.where(is_drawn, origins, 0)
        return origins, tf.where(is_drawn, tf.gather(labels, origins, batch_dims=1), PADDING)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        rows = tf.sqrt(support)
        nearest = tf.math.top_k(euclidean_logits(rows, self.means), self.neighbours).indices  # [B,S,k]
        centres = (tf.reduce_sum(tf.gather(self.means, nearest), 2) + rows) / (self.neighbours + 1)
        origins, drawn_labels = self._origins(labels, way)
        places = np.arange(origins.shape[1], dtype=np.int32) % self.draws
        flat = tf.reshape(self.noise, [-1, rows.shape[-1]])
        neighbours = tf.unstack(tf.gather(nearest, origins, batch_dims=1), axis=2)
        noise = tf.add_n([tf.gather(flat, self.draws * one + places) for one in neighbours])
        drawn = tf.gather(centres, origins, batch_dims=1) + noise / self.neighbours**0.5
        members = one_hot_like(tf.concat([labels, drawn_labels], 1), way, rows)
        options = {"weights": row_weights(members), "tolerance": 1e-3, "metric": self.metric, "line_steps": 2}
        return fit_with_intercept(tf.concat([rows, drawn], 1), members, 1.0, **options)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        kernel, bias = adapted
        return inner_products(tf.sqrt(query), kernel) + bias
