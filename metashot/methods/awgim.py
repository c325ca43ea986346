"""AWGIM: "Attentive Weights Generation for Few Shot Learning via Information Maximization" (Guo and Cheung, 2020).

Its claim: a classifier that is generated for each query, by attention over the support, beats one for the whole task,
provided that its weights are made to keep information about both. `models/awgim.py` generates them, and `loss_terms`
below has the loss, Eq. 13.
"""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.predictor import Explanation, Hints, Predictor
from metashot.methods.awgim_shortcut import is_shortcut_exact
from metashot.methods.episodic import EpisodicLearner
from metashot.models import noise
from metashot.models.awgim import AwgimNetwork, Outputs
from metashot.models.losses import accuracy, cross_entropy
from metashot.presets.limits import check_choice
from metashot.presets.method_settings import AwgimSettings
from metashot.presets.settings import Settings
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag

_SHUFFLED_AXES = {"between_classes": 1, "in_class": 2}  # of the queries, seen as [B,N,L]


class AwgimLearner(EpisodicLearner):
    """AWGIM. To change it, subclass this with a `name` of your own, and set `network` or override a method."""

    name = "awgim"
    network: ClassVar[type[AwgimNetwork]] = AwgimNetwork
    settings_class = AwgimSettings
    hints = Hints(worth_compiling=10_000)
    has_shortcut = False  # whether testing may take the model's `classify`, which never forms the weights

    def __init__(self, settings: AwgimSettings, row_shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.transductive = settings.is_transductive
        self.model = self.network(
            row_shape[0], settings.hidden, settings.heads, settings.dropout, settings.encoding, name="awgim"
        )
        self.model.build((None, None, *row_shape))

    @classmethod
    def _on_features(cls, settings: Settings, row_shape: tuple[int, ...]) -> EpisodicLearner:
        learner = super()._on_features(settings, row_shape)
        assert isinstance(learner, AwgimLearner)
        learner.has_shortcut = is_shortcut_exact(learner.model)
        return learner

    def largest_tensor_size(self, way: int, shot: int, query: int) -> int:
        """Counts a mean and a scale of the weights, for each pair of a query and a support row."""
        return (way * query if self.model.sees_queries else 1) * way * shot * 2 * self.model.features

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        return variable.ndim == 3  # one kernel for each attention head

    def features(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(rows, -1) if self.settings.normalize else rows

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        support_set = self.features(support), tf.one_hot(labels, way)
        return self.model.encode_support(*support_set) if self.has_shortcut else support_set

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        query = self.features(query)
        if not self.has_shortcut:
            return self.model(*adapted, query, inductive=self.settings.inductive, training=False).query_logits
        return self.model.classify(adapted, self.model.encode_queries(adapted, query, self.settings.inductive), query)

    def _generated(self, episodes: Episodes, way: int) -> Any:
        support, query = self.features(episodes.support), self.features(episodes.query)
        members = tf.one_hot(episodes.support_labels, way)
        return self.model(support, members, query, inductive=self.settings.inductive, key=episodes.key)

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self._generated(episodes, way).query_logits

    def reconstruction_error(self, rebuilt: tf.Tensor, codes: tf.Tensor) -> tf.Tensor:
        """Measures how far the codes that were `rebuilt` from the weights [B,Q,S,h] lie from the true `codes`."""
        return tf.reduce_mean(tf.reduce_sum(tf.square(rebuilt - tf.stop_gradient(codes)), -1))

    def loss_terms(self, outputs: Outputs, episodes: Episodes) -> dict[str, tuple[float, tf.Tensor]]:
        """Lists the terms of Eq. 13, each as (weight, value) under its TensorBoard tag."""
        settings = self.settings
        support_error = self.reconstruction_error(outputs.rebuilt_support_codes, outputs.support_codes)
        support_entropy = cross_entropy(outputs.support_logits, episodes.support_labels[:, None])
        terms = {
            "loss/query_ce": (1, cross_entropy(outputs.query_logits, episodes.query_labels)),
            "loss/support_ce": (settings.lambda1, support_entropy),
            "loss/support_reconstruction": (settings.lambda2, support_error),
        }
        if outputs.query_codes is not None:
            query_error = self.reconstruction_error(outputs.rebuilt_query_codes, outputs.query_codes)
            terms["loss/query_reconstruction"] = settings.lambda3, query_error
        return terms

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        outputs = self._generated(episodes, self.settings.way)
        return {
            **self.losses(self.loss_terms(outputs, episodes)),
            "accuracy/query": accuracy(outputs.query_logits, episodes.query_labels),
            "accuracy/support": accuracy(outputs.support_logits, episodes.support_labels[:, None]),
        }

    def explain(self, support: tf.Tensor, labels: tf.Tensor, query: tf.Tensor, way: int) -> list[Explanation]:
        if self.settings.encoding != "attention":
            return []
        encoded = self.model.attentive_encoder(self.features(query))
        keys = self.model.encode_support(self.features(support), tf.one_hot(labels, way)).keys
        attention = tf.reduce_mean(self.model.attentive_cross.attention(encoded, keys), 1)
        meaning = "It is each query's share of attention for each support row (Eq. 20), as a mean over the heads."
        return [Explanation("The attention", meaning, attention)]

    def shuffled(self, how: str) -> Predictor:
        check_choice(Flag("shuffle"), how, _SHUFFLED_AXES)
        if not self.has_shortcut:
            raise UserError(
                f"{Flag('shuffle')} moves the codes inside AWGIM's own network, and this run has a changed one."
            )
        return Shuffled(self, _SHUFFLED_AXES[how]) if self.model.sees_queries else super().shuffled(how)


class Shuffled(Predictor):
    """Table 3's shuffles: each query is classified with the weights that were generated for another.

    An analysis, and no classifier: it uses the fact that an episode's queries are sorted by class.
    """

    transductive = True
    needs_sorted_queries = True

    def __init__(self, learner: AwgimLearner, axis: int) -> None:
        self._learner, self._axis = learner, axis

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self._learner.adapt(support, labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError("A shuffle needs the whole episode.")

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        """Classifies with shuffled weights.

        A query's weights depend on it through its code alone, so the codes are what is shuffled.
        """
        learner = self._learner
        context, query = self.adapt(episodes.support, episodes.support_labels, way), learner.features(episodes.query)
        codes = learner.model.encode_queries(context, query, learner.settings.inductive)
        by_class = tf.reshape(codes, [codes.shape[0], way, -1, codes.shape[-1]])
        bits = noise.random_bits(
            noise.fork(episodes.key, "shuffle"), tf.TensorShape([codes.shape[0], by_class.shape[self._axis]])
        )
        shuffled = tf.gather(by_class, tf.argsort(tf.cast(bits, tf.int64)), axis=self._axis, batch_dims=1)
        return learner.model.classify(context, tf.reshape(shuffled, codes.shape), query)
