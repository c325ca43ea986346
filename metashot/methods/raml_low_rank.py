"""A faster form of RAML's update, for the stock AAO module at one inner step.

The inner gradient of the attention's kernel is supportᵀ · slopes, of rank N·K. So the inner tape stops at the slopes,
and all tasks' support sets meet the kernel in one product.
"""

import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes, labels_of
from metashot.methods.base import Update
from metashot.methods.gradient import GradientLearner, Weights
from metashot.models import noise
from metashot.models.ops import batching
from metashot.models.ops.products import linear, precision
from metashot.models.raml import AaoModule

_STOCK_VARIABLES = 8  # two kernels, two biases, and the rates of each


def _measure(learner: GradientLearner, episodes: Episodes) -> dict[str, tf.Tensor]:
    tasks = episodes.support_labels.shape[0]
    gate_kernel, *small = learner.initial_weights()
    gate_rates, *small_rates = learner.other_variables()
    support = learner.model.scale(episodes.support)
    query = learner.model.scale(episodes.query)

    def classify(features: tf.Tensor, product: tf.Tensor, weights: Weights, stream: str) -> tf.Tensor:
        gate_bias, kernel, bias = weights
        gated = features * tf.sigmoid(product + gate_bias[:, None])
        key = noise.fork(noise.fork(episodes.key, stream), "classifier")
        return noise.dropout(gated, learner.settings.dropout, key) @ kernel + bias[:, None]

    product = linear(support, gate_kernel)
    copies = [tf.broadcast_to(weight, [tasks, *weight.shape]) for weight in small]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([product, copies])
        logits = classify(support, product, copies, "inner 0")
        loss = tasks * learner.support_loss(logits, episodes.support_labels)
    slopes, gradients = tape.gradient(loss, [product, copies])
    adapted = [
        copy - tf.convert_to_tensor(rate) * gradient
        for copy, rate, gradient in zip(copies, small_rates, gradients, strict=True)
    ]

    def through_adapted_gate(support: tf.Tensor, slopes: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return linear(query, gate_kernel - gate_rates * (tf.transpose(support) @ slopes))

    if batching.is_vectorized():
        product = learner.for_each_task(through_adapted_gate, support, slopes, query)
    else:
        product = tf.stack([through_adapted_gate(support[t], slopes[t], query[t]) for t in range(tasks)])
    return learner.metrics(classify(query, product, adapted, "query"), episodes)


def update(learner: GradientLearner, episodes: Episodes) -> Update:
    with tf.GradientTape() as tape:
        metrics = _measure(learner, episodes)
    return Update(learner.gradients(tape, metrics["loss/total"]), learner.for_each_query(metrics, episodes))


def is_exact_for(learner: GradientLearner) -> bool:
    """Says whether this form is exact, and tries it beside the plain one, so that an edit to the source counts."""
    settings, model = learner.settings, learner.model
    is_stock = type(model) is AaoModule and model.body is None and len(learner.trainable_variables) == _STOCK_VARIABLES
    if not is_stock or settings.neck != "gate" or settings.inner_steps != 1 or settings.first_order:
        return False
    with batching.tasks(vectorized=False), precision("float32"):
        rows = np.random.default_rng(0).normal(size=(2, 1, settings.way, *model.scale.mean.shape))
        support, query = tf.unstack(tf.constant(rows, model.compute_dtype))
        labels = labels_of(1, settings.way, 1)
        task = Episodes(support, labels, query, labels, tf.constant([[1, 2]], tf.uint32))
        fast = update(learner, task).gradients
        plain = learner.mean_over_tasks(learner.update_task, task).gradients
        difference = tf.linalg.global_norm([one - other for one, other in zip(fast, plain, strict=True)])
        return bool(difference <= 1e-4 * tf.linalg.global_norm(plain))
