"""AWGIM: attention generates classifier weights for each query.

B tasks, N ways, S support rows, Q queries, d feature width, h hidden width. `members` [B,S,N] is the
support labels, one-hot, so shots may be uneven.
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from metashot.models.layers import AttentionBlock, Mlp, Shape, class_means, gaussian_scale
from metashot.models.network import Network, drawn_key
from metashot.models.noise import dropout, fork, normal_like
from metashot.models.ops.products import linear


class Context(NamedTuple):
    """All that queries need of a support set."""

    codes: tf.Tensor  # [B,N,h], X^cp of Eq. 18; or, with `shares`, one for each support row
    keys: tf.Tensor | None = None  # [B,S,h]
    values: tf.Tensor | None = None  # [B,S,h], X^ap of Eq. 19
    shares: tf.Tensor | None = None  # [B,S,N], each row's part in its class's mean


class Outputs(NamedTuple):
    query_logits: tf.Tensor  # [B,Q,N]
    support_logits: tf.Tensor  # [B,Q,S,N]
    support_codes: tf.Tensor  # [B,1,S,h], x^cp
    query_codes: tf.Tensor | None  # [B,Q,1,h], x^ap
    rebuilt_support_codes: tf.Tensor  # [B,Q,S,h]
    rebuilt_query_codes: tf.Tensor | None  # [B,Q,S,h]


def _shares(members: tf.Tensor) -> tf.Tensor:
    return members / tf.reduce_sum(members, 1, keepdims=True)


class AwgimNetwork(Network):
    """AWGIM's network. Each equation is a method, which a subclass may override.

    `members` [B,S,N] is the support's labels, one-hot. `key` is None in testing, and else seeds dropout and noise.
    """

    # `encoding` is "attention", or one of Table 3's: "mlp" has no attention, and "support_only" no attentive path.
    def __init__(
        self, features: int, hidden: int, heads: int, dropout_rate: float, encoding: str = "attention", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        d, h = features, hidden
        self.features, self.hidden, self.dropout_rate, self.encoding = features, hidden, dropout_rate, encoding
        self.sees_queries = encoding != "support_only"
        encoder_widths = [2 * h, h] if encoding == "mlp" else [h]

        def mlp(name: str, widths: list[int], wanted: bool = True) -> Any:
            return Mlp(widths, dropout_rate, name=name) if wanted else None

        def attention(name: str, wanted: bool) -> Any:
            return AttentionBlock(h, heads, dropout_rate, name=name) if wanted else None

        self.contextual_encoder = mlp("contextual_encoder", encoder_widths)
        self.contextual_self = attention("contextual_self", encoding != "mlp")
        self.attentive_encoder = mlp("attentive_encoder", encoder_widths, self.sees_queries)
        self.attentive_self = attention("attentive_self", encoding == "attention")
        self.attentive_cross = attention("attentive_cross", encoding == "attention")
        self.generator = mlp("generator", [2 * h, 2 * d])
        self.rebuild_support = mlp("rebuild_support", [2 * h, h])
        self.rebuild_query = mlp("rebuild_query", [2 * h, h], self.sees_queries)

    def build(self, support_shape: Shape) -> None:
        mlps = (self.contextual_encoder, self.attentive_encoder, self.rebuild_support, self.rebuild_query)
        for mlp in filter(None, mlps):
            mlp.build((None, self.features))
        for block in filter(None, (self.contextual_self, self.attentive_self, self.attentive_cross)):
            block.build((None, None, self.hidden))
        self.generator.build((None, (1 + self.sees_queries) * self.hidden))

    def contextual_path(self, support: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        """Computes Eq. 18: from the support [B,S,d], a code [B,N,h] for each class."""
        encoded = self.contextual_encoder(support, key=key)
        return class_means(self.contextual_self(encoded, encoded, encoded, key=key), members)

    def attentive_path(self, encoded: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        """Computes Eq. 19: from the encoded support [B,S,h], the values [B,S,h] that queries attend to."""
        return members @ class_means(self.attentive_self(encoded, encoded, encoded, key=key), members)

    def encode_support(self, support: tf.Tensor, members: tf.Tensor, key: tf.Tensor | None = None) -> Context:
        if self.encoding == "mlp":
            return Context(self.contextual_encoder(support, key=key), shares=_shares(members))
        codes = self.contextual_path(support, members, key)
        if not self.sees_queries:
            return Context(codes)
        keys = self.attentive_encoder(support, key=key)
        return Context(codes, keys, self.attentive_path(keys, members, key))

    def encode_queries(self, context: Context, query: tf.Tensor, inductive: bool, key: tf.Tensor | None = None) -> Any:
        """Computes Eq. 20: from the queries [B,Q,d], their codes [B,Q,h]; or None, without an attentive path."""
        if not self.sees_queries:
            return None
        encoded = self.attentive_encoder(query, key=fork(key, "query"))
        if self.encoding == "mlp":
            return encoded
        return self.attentive_cross(encoded, context.keys, context.values, key=key, per_token=inductive)

    def classify(self, context: Context, query_codes: tf.Tensor | None, query: tf.Tensor) -> tf.Tensor:
        """Returns the query logits of `call` in evaluation, without ever forming the weights.

        The generator's first layer splits into a class half and a query half, a class's rows are
        all equal, and x · (hidden · W_μ) = hidden · (W_μ · x).
        """
        first, last = self.generator.kernels
        d, h = self.features, self.hidden
        from_class = linear(context.codes, first[:h])  # [B,N,2h]
        projected = linear(query, tf.transpose(last[:, :d]))  # [B,Q,2h]
        if query_codes is None:
            return tf.matmul(projected, tf.nn.relu(from_class), transpose_b=True)
        hidden = tf.nn.relu(from_class[:, None] + linear(query_codes, first[h:])[:, :, None])  # [B,Q,N,2h]
        logits = tf.einsum("bqnc,bqc->bqn", hidden, projected)
        return logits if context.shares is None else logits @ context.shares

    def sample_weights(self, codes: tf.Tensor, way: int, key: tf.Tensor | None) -> tf.Tensor:
        """Computes Eq. 21 and 22: from each pair's codes [B,Q,S,2h], its weights [B,Q,S,d]."""
        mean, raw_scale = tf.split(self.generator(codes, key=key), 2, axis=-1)
        if key is None:
            return mean
        scale = gaussian_scale(raw_scale, math.sqrt(2 / (self.features + way)))
        return mean + scale * normal_like(mean, fork(key, "weights"))

    def class_weights(self, weights: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
        """Averages the pairs' weights [B,Q,S,d] over each class's shots, to each query's classifier [B,Q,N,d]."""
        shares = tf.broadcast_to(_shares(members)[:, None], [*weights.shape[:3], members.shape[-1]])
        return tf.einsum("bqsn,bqsd->bqnd", shares, weights)

    def query_logits(self, query: tf.Tensor, class_weights: tf.Tensor) -> tf.Tensor:
        """Applies to each query [B,Q,d] its own classifier [B,Q,N,d], for the logits [B,Q,N]."""
        return tf.reduce_sum(query[:, :, None] * class_weights, -1)

    def call(
        self,
        support: tf.Tensor,
        members: tf.Tensor,
        query: tf.Tensor,
        inductive: bool = False,
        key: tf.Tensor | None = None,
        training: bool | None = None,
    ) -> Outputs:
        key = drawn_key(key, training, support.shape[0])
        context = self.encode_support(support, members, key)
        support_codes = (members @ context.codes if context.shares is None else context.codes)[:, None]
        query_codes = self.encode_queries(context, query, inductive, key)[:, :, None] if self.sees_queries else None
        classifiers = query.shape[1] if self.sees_queries else 1

        def for_each_pair(x: tf.Tensor) -> tf.Tensor:
            return tf.broadcast_to(x, [query.shape[0], classifiers, support.shape[1], x.shape[-1]])

        # Tiling comes before dropout and noise: each (query, support) pair draws its own.
        codes = tf.concat([for_each_pair(x) for x in (support_codes, query_codes) if x is not None], -1)
        weights = self.sample_weights(codes, members.shape[-1], key)  # [B,Q,S,d]
        class_weights = self.class_weights(weights, members)
        query = dropout(query, self.dropout_rate, fork(key, "query_logits"))
        support = dropout(for_each_pair(support[:, None]), self.dropout_rate, fork(key, "support_logits"))
        return Outputs(
            query_logits=self.query_logits(query, class_weights),
            support_logits=tf.einsum("bqsd,bqnd->bqsn", support, class_weights),
            support_codes=support_codes,
            query_codes=query_codes,
            rebuilt_support_codes=self.rebuild_support(weights, key=key),
            rebuilt_query_codes=self.rebuild_query(weights, key=key) if self.sees_queries else None,
        )
