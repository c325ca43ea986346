"""AWGIM-plus, which is ours and in neither paper. `models/awgim_plus.py` has its equations."""

import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.methods.episodic import EpisodicLearner
from metashot.models import layers
from metashot.models.awgim_plus import AwgimPlus, EncodedSupport
from metashot.models.losses import accuracy, cross_entropy
from metashot.presets.method_settings import AwgimPlusSettings


class AwgimPlusLearner(EpisodicLearner):
    name = "awgim_plus"
    settings_class = AwgimPlusSettings

    def __init__(self, settings: AwgimPlusSettings, row_shape: tuple[int, ...]) -> None:
        self.settings, self.model = settings, AwgimPlus(settings.memories, name="awgim_plus")
        self.model.build((None, None, *row_shape))

    def calibrate(self, train: LabelledSet) -> None:
        model, classes = self.model, len(train.classes)
        total = sum(tf.reduce_sum(tf.math.l2_normalize(rows, -1), 0) for rows in train.rows_by_class())
        model.centre.assign(self.settings.centring * total / len(train.order))
        means = np.array([np.mean(model.directions(rows), 0) for rows in train.rows_by_class()])
        kept = means[np.linspace(0, classes - 1, min(classes, model.memories)).round().astype(int)]
        model.means.assign(np.pad(kept, [(0, model.memories - len(kept)), (0, 0)]))

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> EncodedSupport:
        return self.model.encode_support(support, tf.one_hot(labels, way))

    def predict(self, adapted: EncodedSupport, query: tf.Tensor) -> tf.Tensor:
        return self.model.classify(adapted, query)

    def _own_means(self, episodes: Episodes) -> tf.Tensor:
        """Marks the mean nearest to each of a training task's classes, as [B,1,M]. A test class has none of its own."""
        members = tf.one_hot(episodes.query_labels, self.settings.way)
        nearest = tf.argmax(
            self.model.resemblance(layers.class_means(self.model.directions(episodes.query), members)), -1
        )
        return tf.reduce_max(tf.one_hot(nearest, self.model.memories), 1, keepdims=True) > 0

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        members, labels = tf.one_hot(episodes.support_labels, self.settings.way), episodes.query_labels
        support = self.model.encode_support(episodes.support, members, hidden=self._own_means(episodes))
        logits = self.predict(support, episodes.query)
        return {"loss/total": cross_entropy(logits, labels), "accuracy/query": accuracy(logits, labels)}
