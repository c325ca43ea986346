"""The head of R2-D2: "Meta-learning with differentiable closed-form solvers" (Bertinetto et al., 2019).

It is ridge regression to one-hot labels: the squared error plus λ times the squared weights, solved in closed form.
"""

from typing import Any, ClassVar

import tensorflow as tf

from metashot.heads.base import ONE_PASS, Head, inner_products, l2_normalize, one_hot_like, total
from metashot.models.losses import row_weights
from metashot.presets.limits import within


class Ridge(Head):
    name = "ridge"
    takes_padding = True
    hints = ONE_PASS
    tuning: ClassVar = {"penalty": (50.0, 0.003, 0.03, 0.3, 3.0), "normalize": (False, True)}

    penalty: float = within(50.0, 1e-6)  # λ, which the authors' code multiplies by the number of support rows
    normalize: bool = False
    balanced: bool = True  # whether every class weighs the same, however many rows it has

    def _rows(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.pad(l2_normalize(rows) if self.normalize else rows, [[0, 0], [0, 0], [0, 1]], constant_values=1)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        members = one_hot_like(labels, way, support)
        penalty = self.penalty * total(members)
        roots = tf.sqrt(row_weights(members, self.balanced))
        rows = roots * self._rows(support)
        targets = roots * members
        count, width = rows.shape[1:]

        def solve(gram: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
            ridge = penalty * tf.eye(gram.shape[-1], dtype=gram.dtype)
            return tf.linalg.cholesky_solve(tf.linalg.cholesky(gram + ridge), targets)

        columns = tf.linalg.matrix_transpose(rows)
        return (
            columns @ solve(inner_products(rows, rows), targets)
            if count <= width
            else solve(columns @ rows, columns @ targets)
        )

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self._rows(query) @ adapted
