"""AWGIM's loss, and its prediction."""

import keras
import tensorflow as tf

from metashot.configs.feature_settings import AwgimSettings
from metashot.data.episodes import Episodes
from metashot.learners.base import LossLearner, accuracy, cross_entropy
from metashot.models.awgim import Awgim, Context

_PAIRS_IN_CACHE = 1_500  # of a query and a support row: four 1-shot tasks


def _reconstruction_error(rebuilt: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.reduce_sum(tf.square(rebuilt - tf.stop_gradient(target)), -1))


class AwgimLearner(LossLearner):
    model: Awgim

    def __init__(self, settings: AwgimSettings, row_shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.transductive = settings.encoding == "attention" and not settings.inductive
        self.tasks_per_cpu_group = max(1, _PAIRS_IN_CACHE // (settings.way**2 * settings.shot * settings.query))
        if settings.encoding == "support_only":  # it has no such pairs
            self.tasks_per_cpu_group = 16
        self.model = Awgim(
            row_shape[0], settings.hidden, settings.heads, settings.dropout, settings.encoding, name="awgim"
        )
        self.model.build((None, None, *row_shape))

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        return variable.ndim == 3  # one kernel for each attention head

    def features(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(rows, -1) if self.settings.normalize else rows

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Context:
        return self.model.encode_support(self.features(support), tf.one_hot(labels, way))

    def predict(self, adapted: Context, query: tf.Tensor) -> tf.Tensor:
        query = self.features(query)
        return self.model.classify(adapted, self.model.encode_queries(adapted, query, self.settings.inductive), query)

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """Eq. 13, its four terms, and the accuracies."""
        settings = self.settings
        outputs = self.model(
            self.features(episodes.support),
            tf.one_hot(episodes.support_labels, settings.way),
            self.features(episodes.query),
            inductive=settings.inductive,
            key=episodes.key,
        )
        support_labels = episodes.support_labels[:, None]
        support_error = _reconstruction_error(outputs.rebuilt_support_codes, outputs.support_codes)
        weighted = {
            "loss/query_ce": (1, cross_entropy(outputs.query_logits, episodes.query_labels)),
            "loss/support_ce": (settings.lambda1, cross_entropy(outputs.support_logits, support_labels)),
            "loss/support_reconstruction": (settings.lambda2, support_error),
        }
        if outputs.query_codes is not None:
            query_error = _reconstruction_error(outputs.rebuilt_query_codes, outputs.query_codes)
            weighted["loss/query_reconstruction"] = settings.lambda3, query_error
        return {
            **self.losses(weighted),
            "accuracy/query": accuracy(outputs.query_logits, episodes.query_labels),
            "accuracy/support": accuracy(outputs.support_logits, support_labels),
        }
