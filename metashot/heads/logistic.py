"""The head of "Rethinking Few-Shot Image Classification: a Good Embedding Is All You Need?" (Tian et al., 2020).

It is logistic regression on normalised features: the support's summed cross-entropy, plus an L2 penalty.
"""

from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from metashot.heads.base import (
    LEFT_OUT,
    Head,
    has_rows,
    inner_products,
    is_real,
    l2_normalize,
    one_hot_like,
    repeat,
    squares,
    total,
)
from metashot.heads.predictor import Hints
from metashot.models import layers
from metashot.models.losses import row_weights
from metashot.presets.limits import one_of, within

_MOST_ITERATIONS = 1000


def fit_logistic(
    rows: tf.Tensor,
    members: tf.Tensor,
    penalty: Any,
    weights: Any = 1.0,
    tolerance: float = 1e-5,
    metric: Any = None,
    line_steps: int = 4,
) -> tf.Tensor:
    """Returns the kernel [B,N,d] that minimises the weighted, summed cross-entropy plus Σ penalty · kernel² / 2.

    By conjugate gradients. Logits are linear along a direction, so its best step needs no further product with rows.
    A `metric` [d,d] near the inverse curvature changes only how soon it arrives, as do the `line_steps` that
    find that step.
    """

    # Classes come first, as [B,N,n]: a softmax along a short last axis is several times as slow.
    targets = tf.linalg.matrix_transpose(members)
    weights = tf.linalg.matrix_transpose(weights * is_real(members))

    def softmax(logits: tf.Tensor) -> tf.Tensor:
        powers = tf.exp(logits - tf.reduce_max(logits, 1, keepdims=True))
        return powers / tf.reduce_sum(powers, 1, keepdims=True)

    def scaled(slope: tf.Tensor) -> tf.Tensor:
        return slope if metric is None else slope @ metric

    def gradient(kernel: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return (weights * (softmax(logits) - targets)) @ rows + penalty * kernel

    def best_step(kernel: tf.Tensor, logits: tf.Tensor, direction: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        """Finds the step by Newton's method, which bisects where it would leave the interval that holds the minimum."""
        pull, stiffness = total(penalty * kernel * direction), total(penalty * direction**2)

        def improve(_: tf.Tensor, state: Any) -> Any:
            step, low, high = state
            probabilities = softmax(logits + step * change)
            slope = total(weights * (probabilities - targets) * change) + pull + step * stiffness
            spread = change - tf.reduce_sum(probabilities * change, 1, keepdims=True)
            newton = step - tf.math.divide_no_nan(slope, total(weights * probabilities * spread**2) + stiffness)
            low, high = tf.where(slope < 0, step, low), tf.where(slope > 0, step, high)
            return tf.where((newton >= low) & (newton <= high), newton, (low + high) / 2), low, high

        zero = tf.zeros_like(pull)
        return repeat(line_steps, improve, (zero, zero, zero + 1e30))[0]

    kernel = tf.zeros([rows.shape[0], members.shape[-1], rows.shape[-1]], rows.dtype)
    logits = tf.zeros_like(targets) + LEFT_OUT * (1 - tf.linalg.matrix_transpose(has_rows(members)))
    first = gradient(kernel, logits)
    enough = tolerance**2 * total(first**2)

    def descend(count: tf.Tensor, kernel: tf.Tensor, logits: tf.Tensor, slope: tf.Tensor, direction: tf.Tensor) -> Any:
        change = inner_products(direction, rows)
        # A task that has converged waits, so that its result does not depend on the others.
        step = tf.where(total(slope**2) > enough, best_step(kernel, logits, direction, change), 0)
        kernel, logits = kernel + step * direction, logits + step * change
        new = gradient(kernel, logits)
        kept = tf.nn.relu(
            tf.math.divide_no_nan(total(scaled(new) * (new - slope)), total(scaled(slope) * slope))
        )  # Polak and Ribière
        return count + 1, kernel, logits, new, kept * direction - scaled(new)

    def goes_on(count: tf.Tensor, kernel: tf.Tensor, logits: tf.Tensor, slope: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return (count < _MOST_ITERATIONS) & tf.reduce_any(total(slope**2) > enough)

    return tf.while_loop(goes_on, descend, (0, kernel, logits, first, -scaled(first)))[1]


class Linear(NamedTuple):
    kernel: tf.Tensor  # [B,N,d]
    bias: tf.Tensor  # [B,1,N]


def fit_with_intercept(rows: tf.Tensor, members: tf.Tensor, penalty: Any, **options: Any) -> Linear:
    """Fits a kernel, and a bias that is not penalised. Centring the rows makes the two easy to tell apart."""
    share = is_real(members) / total(members)
    mean = tf.matmul(share, rows, transpose_a=True)
    constant = tf.sqrt(total(share * squares(rows - mean)) + 1e-12) / 2
    padded = tf.concat([rows - mean, constant + tf.zeros_like(rows[..., :1])], -1)
    penalised = tf.constant([1] * rows.shape[-1] + [0], rows.dtype)
    kernel, bias = tf.split(fit_logistic(padded, members, penalty * penalised, **options), [rows.shape[-1], 1], -1)
    return Linear(kernel, constant * tf.linalg.matrix_transpose(bias) - inner_products(mean, kernel))


class Logistic(Head):
    name = "logistic"
    takes_padding = True
    hints = Hints(tests_in_groups=True, worth_compiling=3_000)
    tuning: ClassVar = {"penalty": (1.0, 0.01, 0.1, 10.0), "centring": ("none", "base")}

    penalty: float = within(1.0, 1e-6)  # 1 / scikit-learn's C
    # `base` subtracts the training classes' mean before normalising. `classes` subtracts the mean of the class means
    # afterwards, and measures in the mean distance between classes, so that one penalty suits all backbones.
    centring: str = one_of("none", "base", "classes")
    intercept: bool = True
    balanced: bool = True  # whether every class weighs the same, however many rows it has

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        members, zero = one_hot_like(labels, way, support), tf.zeros((), support.dtype)
        before = self.centre(support) if self.centring == "base" else zero
        rows, after, scale = l2_normalize(support - before), zero, 1
        if self.centring == "classes":
            means = layers.class_means(rows, members)
            classes = total(has_rows(members))
            after = tf.reduce_sum(means, 1, keepdims=True) / classes
            cosine_between_classes = (classes**2 * squares(after) - total(means**2)) / (classes * (classes - 1))
            scale = tf.math.rsqrt(tf.maximum(1 - cosine_between_classes, 1e-6))
        problem = (rows - after) * scale, members, self.penalty
        weights = row_weights(members) if self.balanced else 1.0
        if self.intercept:
            kernel, bias = fit_with_intercept(*problem, weights=weights)
        else:
            kernel, bias = fit_logistic(*problem, weights), zero
        return before, after, kernel * scale, bias

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        before, after, kernel, bias = adapted
        return inner_products(l2_normalize(query - before) - after, kernel) + bias
