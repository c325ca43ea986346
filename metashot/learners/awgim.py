"""AWGIM's loss, and its prediction."""

import keras
import tensorflow as tf

from metashot.configs.settings import AwgimSettings
from metashot.data.episodes import Episodes
from metashot.learners.base import Learner, Update, accuracy, cross_entropy
from metashot.models.awgim import Awgim, Context

_PAIRS_IN_CACHE = 1_500  # of a query and a support row: four 1-shot tasks


def _reconstruction_error(rebuilt: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.reduce_sum(tf.square(rebuilt - tf.stop_gradient(target)), -1))


class AwgimLearner(Learner):
    model: Awgim

    def __init__(self, settings: AwgimSettings, row_shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.transductive = not settings.inductive
        self.tasks_per_cpu_group = max(1, _PAIRS_IN_CACHE // (settings.way**2 * settings.shot * settings.query))
        self.model = Awgim(row_shape[0], settings.hidden, settings.heads, settings.dropout, name="awgim")
        self.model.build((None, None, *row_shape))

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        return variable.ndim == 3  # one kernel for each attention head

    def _features(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(rows, -1) if self.settings.normalize else rows

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Context:
        return self.model.encode_support(self._features(support), tf.one_hot(labels, way))

    def predict(self, adapted: Context, query: tf.Tensor) -> tf.Tensor:
        return self.model.classify(adapted, self._features(query), self.settings.inductive)

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """Eq. 13, its four terms, and the accuracies."""
        settings = self.settings
        outputs = self.model(
            self._features(episodes.support),
            tf.one_hot(episodes.support_labels, settings.way),
            self._features(episodes.query),
            inductive=settings.inductive,
            key=episodes.key,
        )
        support_labels = episodes.support_labels[:, None]
        terms = {
            "loss/query_ce": cross_entropy(outputs.query_logits, episodes.query_labels),
            "loss/support_ce": cross_entropy(outputs.support_logits, support_labels),
            "loss/support_reconstruction": _reconstruction_error(outputs.rebuilt_support_codes, outputs.support_codes),
            "loss/query_reconstruction": _reconstruction_error(outputs.rebuilt_query_codes, outputs.query_codes),
        }
        weights = (1, settings.lambda1, settings.lambda2, settings.lambda3)
        return {
            "loss/total": sum(weight * term for weight, term in zip(weights, terms.values(), strict=True)),
            **terms,
            "accuracy/query": accuracy(outputs.query_logits, episodes.query_labels),
            "accuracy/support": accuracy(outputs.support_logits, support_labels),
        }

    def update(self, episodes: Episodes) -> Update:
        with tf.GradientTape() as tape:
            metrics = self.measure(episodes)
        return Update(tape.gradient(metrics["loss/total"], self.trainable_variables), metrics)
