"""Table 3's shuffles: each query is classified with the weights that were generated for another."""

from typing import Any

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.learners.awgim import AwgimLearner
from metashot.learners.base import Predictor
from metashot.models.noise import fork, random_bits

_AXES = {"between_classes": 1, "in_class": 2}  # of the queries, seen as [B,N,L]


class Shuffled(Predictor):
    """An analysis, and no classifier: it uses the fact that an episode's queries are sorted by class."""

    transductive = True

    def __init__(self, learner: AwgimLearner, shuffle: str) -> None:
        self._learner, self._axis = learner, _AXES[shuffle]

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self._learner.adapt(support, labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError("A shuffle needs the whole episode.")

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        """A query's weights depend on it through its code alone, so the codes are what is shuffled."""
        learner = self._learner
        context, query = self.adapt(episodes.support, episodes.support_labels, way), learner.features(episodes.query)
        codes = learner.model.encode_queries(context, query, learner.settings.inductive)
        by_class = tf.reshape(codes, [codes.shape[0], way, -1, codes.shape[-1]])
        bits = random_bits(fork(episodes.key, "shuffle"), tf.TensorShape([codes.shape[0], by_class.shape[self._axis]]))
        shuffled = tf.gather(by_class, tf.argsort(tf.cast(bits, tf.int64)), axis=self._axis, batch_dims=1)
        return learner.model.classify(context, tf.reshape(shuffled, codes.shape), query)
