"""LEO (Rusu et al., 2019): a support set becomes latent codes, which decode into classifier weights.

The letters are AWGIM's, and z is the width of a code. Each support row has a code and a weight vector of its own.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from metashot.models.layers import Mlp, Shape, class_means, gaussian_scale
from metashot.models.losses import row_weights
from metashot.models.network import Network, drawn_key
from metashot.models.noise import dropout, fork, normal_like


class Encoded(NamedTuple):
    codes: tf.Tensor  # [B,S,z]
    kl: tf.Tensor  # a one-sample estimate of their divergence from N(0, 1)


class Solved(NamedTuple):
    classifier: tf.Tensor  # [B,N,d]
    kl: tf.Tensor
    code_movement: tf.Tensor


class LeoNetwork(Network):
    """LEO's network. Each step of the method is a method here, which a subclass may override.

    `members` [B,S,N] is the support's labels, one-hot. `key` is None in testing, and else seeds dropout and noise.
    """

    def __init__(
        self,
        latents: int,
        dropout_rate: float,
        latent_steps: int,
        weight_steps: int,
        balanced: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.latents, self.dropout_rate = latents, dropout_rate
        self.latent_steps, self.weight_steps, self.balanced = latent_steps, weight_steps, balanced
        self.encoder = Mlp([latents], dropout_rate, name="encoder")
        self.relation = Mlp([2 * latents] * 3, 0, name="relation")

    def build(self, support_shape: Any) -> None:
        self.features = support_shape[-1]
        self.decoder = Mlp([2 * self.features], 0, name="decoder")
        self.encoder.build(support_shape)
        self.relation.build((None, 2 * self.latents))
        self.decoder.build((None, self.latents))
        self.latent_rates = self._rates("latent_rates", (self.latents,), 1.0)
        self.weight_rates = self._rates("weight_rates", (self.features,), 0.001)

    def _rates(self, name: str, shape: Shape, start: float) -> keras.Variable:
        return self.add_weight(shape=shape, initializer=keras.initializers.Constant(start), name=name)

    def encode(self, support: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None) -> Encoded:
        """Turns the support [B,S,d] into `codes` [B,S,z], and gives their `kl` divergence."""
        encoded = self.encoder(support, key=key)
        square = [*encoded.shape[:2], *encoded.shape[1:]]
        pairs = tf.concat([tf.broadcast_to(x, square) for x in (encoded[:, :, None], encoded[:, None])], -1)
        related = tf.reduce_mean(self.relation(pairs) * row_weights(members, self.balanced)[:, None], 2)
        mean, raw_scale = tf.split(members @ class_means(related, members), 2, axis=-1)
        if key is None:
            return Encoded(mean, tf.zeros((), mean.dtype))
        scale, noise = gaussian_scale(raw_scale, 0), normal_like(mean, fork(key, "latents"))
        codes = mean + scale * noise
        return Encoded(codes, tf.reduce_mean((tf.square(codes) - tf.square(noise)) / 2 - tf.math.log(scale)))

    def decode(self, codes: tf.Tensor, way: int, key: tf.Tensor | None) -> tf.Tensor:
        """Turns codes [B,S,z] into classifier weights [B,S,d]."""
        mean, raw_scale = tf.split(self.decoder(codes), 2, axis=-1)
        if key is None:
            return mean
        return mean + gaussian_scale(raw_scale, math.sqrt(2 / (self.features + way))) * normal_like(mean, key)

    def classify(self, classifier: tf.Tensor, rows: tf.Tensor, key: tf.Tensor | None = None) -> tf.Tensor:
        """Applies a classifier [B,N,d] to the queries [B,Q,d], for the logits [B,Q,N]."""
        return tf.matmul(dropout(tf.math.l2_normalize(rows, -1), self.dropout_rate, key), classifier, transpose_b=True)

    def support_loss(self, weights: tf.Tensor, support: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
        """Sums the cross-entropy of the support [B,S,d] under the weights [B,S,d]. Both inner loops descend it."""
        logits = tf.matmul(support, class_means(weights, members), transpose_b=True)
        return -tf.reduce_sum(row_weights(members, self.balanced) * members * tf.nn.log_softmax(logits))

    def solve(self, support: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None = None) -> Solved:
        """Runs the two inner loops: on the codes, then on the weights."""
        support, way = tf.math.l2_normalize(support, -1), members.shape[-1]

        def slope(x: tf.Tensor, to_weights: Callable[[tf.Tensor], tf.Tensor], step: int) -> tf.Tensor:
            """Differentiates the summed support loss. Tasks share nothing here, so one tape serves them all."""
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                rows = dropout(support, self.dropout_rate, fork(key, f"support {step}"))
                loss = self.support_loss(to_weights(x), rows, members)
            # A class's rows divide its gradient among them, so a class with few would take the longer step.
            return tape.gradient(loss, x) / row_weights(members, self.balanced)

        def decoder(step: int) -> Callable[[tf.Tensor], tf.Tensor]:
            return lambda codes: self.decode(codes, way, fork(key, f"weights {step}"))

        first_codes, kl = self.encode(support, members, key)
        codes = first_codes
        for step in range(self.latent_steps):
            codes -= self.latent_rates * slope(codes, decoder(step), step)
        weights = decoder(self.latent_steps)(codes)
        for step in range(self.latent_steps, self.latent_steps + self.weight_steps):
            weights -= self.weight_rates * slope(weights, tf.identity, step)
        movement = tf.reduce_mean(tf.square(first_codes - tf.stop_gradient(codes)))
        return Solved(class_means(weights, members), kl, movement)

    def call(self, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        key = drawn_key(None, training, support.shape[0])
        return self.classify(self.solve(support, members, key).classifier, query, fork(key, "query"))
