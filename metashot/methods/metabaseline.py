""" "Meta-Baseline: Exploring Simple Meta-Learning for Few-Shot Learning" (Chen et al., 2021).

It tunes a pre-trained backbone through the cosine to each class mean.
"""

import tensorflow as tf

from metashot.heads.base import inner_products, l2_normalize, one_hot_like
from metashot.methods.episodic import EpisodicLearner
from metashot.models import layers
from metashot.presets.settings import EpisodicSettings


class MetaBaseline(EpisodicLearner):
    name = "metabaseline"

    def __init__(self, settings: EpisodicSettings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        self._temperature = self.add_weight("temperature", 10.0)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return l2_normalize(layers.class_means(support, one_hot_like(labels, way, support)))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self._temperature * inner_products(l2_normalize(query), adapted)
