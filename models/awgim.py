"""AWGIM: attention generates classifier weights for each query.

B tasks, N ways, S support rows, Q queries, d feature width, h hidden width. `members` [B,S,N] is the
support labels, one-hot, so shots may be uneven.
"""

import math
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .layers import AttentionBlock, Mlp, Shape, class_means
from .noise import dropout, fork, normal_like
from .products import linear


class Context(NamedTuple):
    """All that queries need of a support set."""

    keys: tf.Tensor  # [B,S,h]
    values: tf.Tensor  # [B,S,h], X^ap of Eq. 19
    classes: tf.Tensor  # [B,N,h], X^cp of Eq. 18


class Outputs(NamedTuple):
    query_logits: tf.Tensor  # [B,Q,N]
    support_logits: tf.Tensor  # [B,Q,S,N]
    support_codes: tf.Tensor  # [B,1,S,h], x^cp
    query_codes: tf.Tensor  # [B,Q,1,h], x^ap
    rebuilt_support_codes: tf.Tensor  # [B,Q,S,h]
    rebuilt_query_codes: tf.Tensor  # [B,Q,S,h]


class Awgim(keras.Model):
    def __init__(self, features: int, hidden: int, heads: int, dropout_rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        d, h = features, hidden
        self.features, self.hidden, self.dropout_rate = features, hidden, dropout_rate
        self.contextual_encoder = Mlp([h], dropout_rate, name="contextual_encoder")
        self.contextual_self = AttentionBlock(h, heads, dropout_rate, name="contextual_self")
        self.attentive_encoder = Mlp([h], dropout_rate, name="attentive_encoder")
        self.attentive_self = AttentionBlock(h, heads, dropout_rate, name="attentive_self")
        self.attentive_cross = AttentionBlock(h, heads, dropout_rate, name="attentive_cross")
        self.generator = Mlp([2 * h, 2 * d], dropout_rate, name="generator")
        self.rebuild_support = Mlp([2 * h, h], dropout_rate, name="rebuild_support")
        self.rebuild_query = Mlp([2 * h, h], dropout_rate, name="rebuild_query")

    def build(self, support_shape: Shape) -> None:
        for mlp in (self.contextual_encoder, self.attentive_encoder, self.rebuild_support, self.rebuild_query):
            mlp.build((None, self.features))
        for block in (self.contextual_self, self.attentive_self, self.attentive_cross):
            block.build((None, None, self.hidden))
        self.generator.build((None, 2 * self.hidden))

    def encode_support(self, support: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None = None) -> Context:
        contextual = self.contextual_encoder(support, key=key)
        contextual = self.contextual_self(contextual, contextual, contextual, key=key)  # Eq. 18
        keys = self.attentive_encoder(support, key=key)
        values = self.attentive_self(keys, keys, keys, key=key)  # Eq. 19
        return Context(keys, members @ class_means(values, members), class_means(contextual, members))

    def encode_queries(
        self, context: Context, query: tf.Tensor, inductive: bool, key: tf.Tensor | None = None
    ) -> tf.Tensor:
        encoded = self.attentive_encoder(query, key=fork(key, "query"))
        return self.attentive_cross(encoded, context.keys, context.values, key=key, per_token=inductive)  # Eq. 20

    def classify(self, context: Context, query: tf.Tensor, inductive: bool) -> tf.Tensor:
        """The query logits of `call` in evaluation, without ever forming the weights.

        The generator's first layer splits into a class half and a query half, a class's rows are
        all equal, and x · (hidden · W_μ) = hidden · (W_μ · x).
        """
        first, last = self.generator.kernels
        d, h = self.features, self.hidden
        from_class = linear(context.classes, first[:h])  # [B,N,2h]
        from_query = linear(self.encode_queries(context, query, inductive), first[h:])  # [B,Q,2h]
        hidden = tf.nn.relu(from_class[:, None] + from_query[:, :, None])  # [B,Q,N,2h]
        return tf.einsum("bqnc,bqc->bqn", hidden, linear(query, tf.transpose(last[:, :d])))

    def sample_weights(self, codes: tf.Tensor, way: int, key: tf.Tensor | None) -> tf.Tensor:
        """Eq. 21 and 22: [B,Q,S,2h] to [B,Q,S,d]."""
        mean, raw_scale = tf.split(self.generator(codes, key=key), 2, axis=-1)
        if key is None:
            return mean
        scale = tf.maximum(tf.exp(raw_scale) - 1 + math.sqrt(2 / (self.features + way)), 1e-10)
        return mean + scale * normal_like(mean, fork(key, "weights"))

    def call(
        self,
        support: tf.Tensor,
        members: tf.Tensor,
        query: tf.Tensor,
        inductive: bool = False,
        key: tf.Tensor | None = None,
    ) -> Outputs:
        context = self.encode_support(support, members, key)
        support_codes = (members @ context.classes)[:, None]
        query_codes = self.encode_queries(context, query, inductive, key)[:, :, None]

        def for_each_pair(x: tf.Tensor) -> tf.Tensor:
            return tf.broadcast_to(x, [*query.shape[:2], support.shape[1], x.shape[-1]])

        # Tiling comes before dropout and noise: each (query, support) pair draws its own.
        codes = tf.concat([for_each_pair(support_codes), for_each_pair(query_codes)], -1)
        weights = self.sample_weights(codes, members.shape[-1], key)  # [B,Q,S,d]
        shares = members / tf.reduce_sum(members, 1, keepdims=True)
        class_weights = tf.einsum("bqsn,bqsd->bqnd", for_each_pair(shares[:, None]), weights)
        query = dropout(query, self.dropout_rate, fork(key, "query_logits"))
        support = dropout(for_each_pair(support[:, None]), self.dropout_rate, fork(key, "support_logits"))
        return Outputs(
            query_logits=tf.reduce_sum(query[:, :, None] * class_weights, -1),
            support_logits=tf.einsum("bqsd,bqnd->bqsn", support, class_weights),
            support_codes=support_codes,
            query_codes=query_codes,
            rebuilt_support_codes=self.rebuild_support(weights, key=key),
            rebuilt_query_codes=self.rebuild_query(weights, key=key),
        )
