"""LEO (Rusu et al., 2019): a support set becomes latent codes, which decode into classifier weights.

The letters are AWGIM's, and z is the width of a code. Each support row has a code and a weight vector of its own.
"""

import math
from typing import Any

import keras
import tensorflow as tf

from .layers import Mlp, Shape, class_means, gaussian_scale
from .noise import fork, normal_like


class Leo(keras.Model):
    def __init__(self, latents: int, dropout_rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.latents = latents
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

    def encode(self, support: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Codes [B,S,z], and a one-sample estimate of their KL divergence from N(0, 1)."""
        encoded = self.encoder(support, key=key)
        square = [*encoded.shape[:2], *encoded.shape[1:]]
        pairs = tf.concat([tf.broadcast_to(x, square) for x in (encoded[:, :, None], encoded[:, None])], -1)
        related = tf.reduce_mean(self.relation(pairs), 2)
        mean, raw_scale = tf.split(members @ class_means(related, members), 2, axis=-1)
        if key is None:
            return mean, tf.zeros((), mean.dtype)
        scale, noise = gaussian_scale(raw_scale, 0), normal_like(mean, fork(key, "latents"))
        codes = mean + scale * noise
        return codes, tf.reduce_mean((tf.square(codes) - tf.square(noise)) / 2 - tf.math.log(scale))

    def decode(self, codes: tf.Tensor, way: int, key: tf.Tensor | None) -> tf.Tensor:
        """Weights [B,S,d]."""
        mean, raw_scale = tf.split(self.decoder(codes), 2, axis=-1)
        if key is None:
            return mean
        return mean + gaussian_scale(raw_scale, math.sqrt(2 / (self.features + way))) * normal_like(mean, key)
