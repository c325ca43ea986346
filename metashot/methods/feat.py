"""FEAT: "Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions" (Ye et al., 2020).

Its claim: class means are easier to tell apart once one attention block has adapted them to each other.
"""

from typing import Any

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.base import euclidean_logits, inner_products, one_hot_like
from metashot.methods.episodic import EpisodicLearner
from metashot.models import layers, noise
from metashot.models.losses import cross_entropy
from metashot.presets.method_settings import FeatSettings


class Feat(EpisodicLearner):
    name = "feat"
    settings_class = FeatSettings

    def __init__(self, settings: FeatSettings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        model, (width,) = self.model, row_shape
        model.projections = [keras.layers.Dense(width, use_bias=False, name=name) for name in ("query", "key", "value")]
        model.mixer, model.norm = keras.layers.Dense(width, name="mixer"), keras.layers.LayerNormalization(epsilon=1e-5)
        for layer in (*model.projections, model.mixer, model.norm):
            layer.build((None, None, width))

    def _attended(self, rows: tf.Tensor, key: tf.Tensor | None = None, linked: Any = True) -> tf.Tensor:
        query, keys, values = (projection(rows) for projection in self.model.projections)
        attention = tf.nn.softmax(tf.where(linked, inner_products(query, keys) * rows.shape[-1] ** -0.5, -1e9))
        mixed = self.model.mixer(noise.dropout(attention, 0.1, noise.fork(key, "attention")) @ values)
        return self.model.norm(rows + noise.dropout(mixed, 0.5, noise.fork(key, "mixed")))

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int, key: tf.Tensor | None = None) -> tf.Tensor:
        return self._attended(layers.class_means(support, one_hot_like(labels, way, support)), key)

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return euclidean_logits(query, adapted) / self.settings.temperature

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.predict(self.adapt(episodes.support, episodes.support_labels, way, episodes.key), episodes.query)

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """Computes both losses.

        The second term passes each class's own rows through the block, and classifies all rows by their means.
        """
        rows = tf.concat([episodes.support, episodes.query], 1)
        labels = tf.concat([episodes.support_labels, episodes.query_labels], 1)
        attended = self._attended(rows, noise.fork(episodes.key, "classes"), labels[:, None] == labels[..., None])
        centres = layers.class_means(attended, one_hot_like(labels, self.settings.training_shape.way, rows))
        contrastive = cross_entropy(euclidean_logits(rows, centres) / self.settings.contrastive_temperature, labels)
        plain = super().measure(episodes)
        terms = {
            "loss/query_ce": (1, plain["loss/total"]),
            "loss/contrastive": (self.settings.contrastive_weight, contrastive),
        }
        return plain | self.losses(terms)
