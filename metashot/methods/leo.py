"""LEO: "Meta-Learning with Latent Embedding Optimization" (Rusu et al., 2019).

Its claim: a few examples are better used by descending in a small code, from which a classifier is decoded, than in the
classifier itself. `models/leo.py` has the two inner loops, and `loss_terms` below has the outer loss.
"""

from typing import Any, ClassVar

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.base import one_hot_like
from metashot.methods.episodic import EpisodicLearner
from metashot.models import noise
from metashot.models.leo import LeoNetwork, Solved
from metashot.models.losses import accuracy, cross_entropy
from metashot.presets.method_settings import LeoSettings


class LeoLearner(EpisodicLearner):
    """LEO. To change it, subclass this with a `name` of your own, and set `network` or override a method."""

    name = "leo"
    network: ClassVar[type[LeoNetwork]] = LeoNetwork
    settings_class = LeoSettings

    def __init__(self, settings: LeoSettings, row_shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.model = self.network(
            settings.latents,
            settings.dropout,
            settings.latent_steps,
            settings.weight_steps,
            balanced=settings.balanced,
            name="leo",
        )
        self.model.build((None, None, *row_shape))

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return self.model.solve(support, one_hot_like(labels, way, support)).classifier

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self.model.classify(adapted, query)

    def _in_training(self, episodes: Episodes, way: int) -> tuple[tf.Tensor, Any]:
        solved = self.model.solve(
            episodes.support, one_hot_like(episodes.support_labels, way, episodes.support), episodes.key
        )
        return self.model.classify(solved.classifier, episodes.query, noise.fork(episodes.key, "query")), solved

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self._in_training(episodes, way)[0]

    def _orthogonality(self) -> tf.Tensor:
        rows = tf.math.l2_normalize(self.model.decoder.kernels[0].value, -1)
        cosines = tf.matmul(rows, rows, transpose_b=True)
        return tf.reduce_mean(tf.square(cosines - tf.eye(self.settings.latents, dtype=rows.dtype)))

    def loss_terms(self, logits: tf.Tensor, solved: Solved, episodes: Episodes) -> dict[str, tuple[float, tf.Tensor]]:
        """Lists the terms of the outer loss, each as (weight, value) under its TensorBoard tag."""
        settings = self.settings
        kernels = [variable.value for variable in self.trainable_variables if variable.ndim == 2]
        return {
            "loss/query_ce": (1, cross_entropy(logits, episodes.query_labels)),
            "loss/kl": (settings.kl, solved.kl),
            "loss/encoder_penalty": (settings.encoder_penalty, solved.code_movement),
            "loss/l2": (settings.l2, tf.add_n(list(map(tf.nn.l2_loss, kernels)))),
            "loss/orthogonality": (settings.orthogonality, self._orthogonality()),
        }

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        logits, solved = self._in_training(episodes, self.settings.way)
        return {
            **self.losses(self.loss_terms(logits, solved, episodes)),
            "accuracy/query": accuracy(logits, episodes.query_labels),
        }
