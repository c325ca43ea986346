"""LEO's two inner loops, and its loss."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from metashot.configs.feature_settings import LeoSettings
from metashot.data.episodes import Episodes
from metashot.learners.base import LossLearner, accuracy, cross_entropy
from metashot.models.layers import class_means
from metashot.models.leo import Leo
from metashot.models.noise import dropout, fork


class Solved(NamedTuple):
    classifier: tf.Tensor  # [B,N,d]
    kl: tf.Tensor
    code_movement: tf.Tensor


class LeoLearner(LossLearner):
    model: Leo
    transductive = False
    tasks_per_cpu_group = 16

    def __init__(self, settings: LeoSettings, row_shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.model = Leo(settings.latents, settings.dropout, name="leo")
        self.model.build((None, None, *row_shape))

    def _logits(self, classifier: tf.Tensor, rows: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        return tf.matmul(dropout(rows, self.settings.dropout, key), classifier, transpose_b=True)

    def _solve(self, support: tf.Tensor, labels: tf.Tensor, way: int, key: tf.Tensor | None = None) -> Solved:
        support, members = tf.math.l2_normalize(support, -1), tf.one_hot(labels, way, dtype=support.dtype)
        latent_steps = self.settings.latent_steps

        def slope(x: tf.Tensor, to_weights: Callable[[tf.Tensor], tf.Tensor], step: int) -> tf.Tensor:
            """Of the summed support loss. Tasks share nothing here, so one tape serves them all."""
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                logits = self._logits(class_means(to_weights(x), members), support, fork(key, f"support {step}"))
                loss = cross_entropy(logits, labels) * labels.shape.num_elements()
            return tape.gradient(loss, x)

        def decoder(step: int) -> Callable[[tf.Tensor], tf.Tensor]:
            return lambda codes: self.model.decode(codes, way, fork(key, f"weights {step}"))

        first_codes, kl = self.model.encode(support, members, key)
        codes = first_codes
        for step in range(latent_steps):
            codes -= self.model.latent_rates * slope(codes, decoder(step), step)
        weights = decoder(latent_steps)(codes)
        for step in range(latent_steps, latent_steps + self.settings.weight_steps):
            weights -= self.model.weight_rates * slope(weights, tf.identity, step)
        movement = tf.reduce_mean(tf.square(first_codes - tf.stop_gradient(codes)))
        return Solved(class_means(weights, members), kl, movement)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return self._solve(support, labels, way).classifier

    def predict(self, adapted: tf.Tensor, query: tf.Tensor, key: tf.Tensor | None = None) -> tf.Tensor:
        return self._logits(adapted, tf.math.l2_normalize(query, -1), key)

    def _orthogonality(self) -> tf.Tensor:
        rows = tf.math.l2_normalize(self.model.decoder.kernels[0].value, -1)
        cosines = tf.matmul(rows, rows, transpose_b=True)
        return tf.reduce_mean(tf.square(cosines - tf.eye(self.settings.latents, dtype=rows.dtype)))

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        settings = self.settings
        solved = self._solve(episodes.support, episodes.support_labels, settings.way, episodes.key)
        logits = self.predict(solved.classifier, episodes.query, fork(episodes.key, "query"))
        kernels = [variable.value for variable in self.trainable_variables if variable.ndim == 2]
        weighted = {
            "loss/query_ce": (1, cross_entropy(logits, episodes.query_labels)),
            "loss/kl": (settings.kl, solved.kl),
            "loss/encoder_penalty": (settings.encoder_penalty, solved.code_movement),
            "loss/l2": (settings.l2, tf.add_n(list(map(tf.nn.l2_loss, kernels)))),
            "loss/orthogonality": (settings.orthogonality, self._orthogonality()),
        }
        return {**self.losses(weighted), "accuracy/query": accuracy(logits, episodes.query_labels)}
