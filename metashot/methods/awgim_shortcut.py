"""Decides whether AWGIM may be tested by its shortcut, which knows nothing of any edit to the network."""

import keras
import numpy as np
import tensorflow as tf

from metashot.models.awgim import AwgimNetwork
from metashot.models.ops.products import precision
from metashot.models.variables import is_ours


def is_shortcut_exact(model: keras.Model) -> bool:
    """Says whether the model is the stock one.

    It is also tried beside the plain form, so that an edit to its source counts.
    """
    if type(model) is not AwgimNetwork or not all(map(is_ours, model._flatten_layers())):
        return False
    random = np.random.default_rng(0)

    def noise(*shape: int) -> tf.Tensor:
        return tf.cast(random.random(shape) - 0.5, model.compute_dtype)

    support = noise(1, 3, model.features)
    members = tf.one_hot([[0, 1, 1]], 2, dtype=support.dtype)
    query = noise(1, 2, model.features)
    # A new weight may start at zero, where it would hide its edit.
    weights = [(weight, noise(*weight.shape)) for weight in model.trainable_variables if not np.any(weight.numpy())]
    with keras.StatelessScope(weights), precision("float32"):
        plain = model(support, members, query, training=False).query_logits
        context = model.encode_support(support, members)
        fast = model.classify(context, model.encode_queries(context, query, inductive=False), query)
    return bool(tf.norm(fast - plain) <= 1e-4 * tf.norm(plain))
