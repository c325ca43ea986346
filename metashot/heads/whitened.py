"""The cosine to each class mean, after discounting the directions in which a class's own rows differ."""

from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import ONE_PASS, Head, inner_products, is_real, l2_normalize, one_hot_like, squares
from metashot.models import layers
from metashot.presets.limits import within


class Whitened(Head):
    name = "whitened"
    gives_similarities = True
    takes_padding = True
    hints = ONE_PASS
    tuning: ClassVar = {"shrinkage": (0.5, 0.1, 0.25, 0.75, 0.9)}

    shrinkage: float = within(0.5, 0.01, 0.99)  # of the pooled covariance, towards a multiple of the identity

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        """Whitens the class means.

        The inverse covariance is a multiple of I − discountᵀ · discount, so no d×d matrix is needed.
        """
        centre, members = self.centre(support), one_hot_like(labels, way, support)
        rows = l2_normalize(support - centre)
        means = layers.class_means(rows, members)
        residuals = is_real(members) * (rows - members @ means)
        count, width = rows.shape[1:]
        variance = tf.reduce_sum(squares(residuals), 1, keepdims=True) / width
        ridge = tf.maximum(variance * self.shrinkage / (1 - self.shrinkage), 1e-9)
        if count > width:  # fewer rows with the same covariance
            residuals = tf.linalg.qr(residuals).r
        factor = tf.linalg.cholesky(
            inner_products(residuals, residuals) + ridge * tf.eye(min(count, width), dtype=rows.dtype)
        )
        discount = tf.linalg.triangular_solve(factor, residuals)
        along = inner_products(means, discount)
        return centre, discount, (means - along @ discount) * tf.math.rsqrt(squares(means) - squares(along) + 1e-12)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        centre, discount, kernel = adapted
        rows = l2_normalize(query - centre)
        return inner_products(rows, kernel) * tf.math.rsqrt(1 - squares(inner_products(rows, discount)))
