"""What every head shares. B tasks, N ways, S support rows, Q queries, d features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.heads.predictor import Hints, Predictor
from metashot.presets.limits import check_limits

ONE_PASS = Hints(tests_in_groups=True, worth_compiling=20_000)  # for a head with no loop
LEFT_OUT = -1e9  # a logit that no softmax sees


@dataclass_transform(kw_only_default=True)
@dataclass(kw_only=True)
class Head(Predictor):
    """Features in, logits out, for a batch of tasks. It has nothing to train.

    Give it a `name` and write `classify`. Its annotated attributes are its settings. Set `transductive` if a query's
    logits depend on the other queries. To work on a support set only once, write `adapt` and `predict` instead.
    """

    tuning: ClassVar[Mapping[str, Sequence[object]]] = {}  # the values of each setting that `--tune` tries
    under_imbalance: ClassVar[Mapping[str, object]] = {}  # other defaults, for tasks with uneven numbers of queries
    needs_non_negative: ClassVar[bool] = False  # of its features
    needs_training_classes: ClassVar[bool] = False
    trains_backbone: ClassVar[bool] = False  # on each task, whose images it then takes
    hints = Hints(tests_in_groups=True)
    base_mean = None  # the mean feature of the training classes, where there are any
    has_lacked_base_mean = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclass(kw_only=True, eq=False)(cls)

    def __post_init__(self) -> None:
        check_limits(self)

    def calibrate(self, train: LabelledSet) -> None:
        self.base_mean = tf.constant(train.mean_row().ravel(), tf.float32)

    def centre(self, support: tf.Tensor) -> tf.Tensor:
        """Returns the training classes' mean feature; or, if there are none, each support set's own."""
        if self.base_mean is not None:
            return self.base_mean
        self.has_lacked_base_mean = True
        return tf.reduce_mean(support, 1, keepdims=True)

    def classify(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        """Returns logits [B,Q,N] from `support` [B,S,d], its one-hot labels `members` [B,S,N], and `query` [B,Q,d]."""
        raise NotImplementedError

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return support, one_hot_like(labels, way, support)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        support, members = adapted
        return self.classify(support, members, query)

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        """Classifies a batch. Where there is no backbone, the pixels are the features."""
        adapted = self.adapt(_flattened(episodes.support), episodes.support_labels, way)
        return self.predict(adapted, _flattened(episodes.query))


def _flattened(rows: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(rows, [*rows.shape[:2], -1]), tf.float32)


def one_hot_like(labels: tf.Tensor, way: int, like: tf.Tensor) -> tf.Tensor:
    return tf.one_hot(labels, way, dtype=like.dtype)


def l2_normalize(rows: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(rows, -1)


def inner_products(rows: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """Multiplies each of `rows` [B,n,d] with each of `others` [B,m,d], to [B,n,m]."""
    return tf.matmul(rows, others, transpose_b=True)


def squares(rows: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(rows), -1, keepdims=True)


def centred_inner_products(rows: tf.Tensor, centre: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """Computes `inner_products(l2_normalize(rows - centre), others)` in two passes, with no copy of the rows."""
    others = tf.concat([others, centre + tf.zeros_like(others[:, :1])], 1)
    products = tf.linalg.matrix_transpose(
        inner_products(others, rows) - tf.reduce_sum(others * centre, -1, keepdims=True)
    )
    lengths = squares(rows) - 2 * products[..., -1:] - squares(others[:, -1:])
    return products[..., :-1] * tf.math.rsqrt(tf.maximum(lengths, 1e-7 * squares(others[:, -1:]) + 1e-12))


def euclidean_logits(rows: tf.Tensor, centres: tf.Tensor) -> tf.Tensor:
    """Computes minus the squared distances [B,n,N], but for each row's own length, which no softmax sees."""
    return 2 * inner_products(rows, centres) - tf.linalg.matrix_transpose(squares(centres))


def euclidean_logits_of_mixtures(gram: tf.Tensor, mixtures: tf.Tensor) -> tf.Tensor:
    """Computes `euclidean_logits` to centres that are `mixtures` [B,n,N] of the rows, from their `gram` [B,n,n]."""
    products = gram @ mixtures
    return 2 * products - tf.reduce_sum(mixtures * products, 1, keepdims=True)


def normalize_weights(weights: tf.Tensor) -> tf.Tensor:
    """Scales weights [B,n,N] to sum to 1 in each class."""
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def is_real(one_hot: tf.Tensor) -> tf.Tensor:
    """Gives 1 for each support row [B,S,1], and 0 for each that is padding."""
    return tf.reduce_sum(one_hot, -1, keepdims=True)


def has_rows(one_hot: tf.Tensor) -> tf.Tensor:
    """Gives 1 for each class [B,1,N], and 0 for each that is padding."""
    return tf.reduce_max(one_hot, 1, keepdims=True)


def total(x: tf.Tensor) -> tf.Tensor:
    """Sums each task's matrix, to [B,1,1]."""
    return tf.reduce_sum(x, [1, 2], keepdims=True)


def repeat(count: int | tf.Tensor, function: Callable[..., Any], state: Any) -> Any:
    """Returns the state after `function(step, state)` for each step, as one compiled loop."""
    return tf.while_loop(lambda step, _: step < count, lambda step, x: (step + 1, function(step, x)), (0, state))[1]
