"""The loss and the score of a classifier."""

import tensorflow as tf


def row_weights(members: tf.Tensor, balanced: bool = True) -> tf.Tensor:
    """Gives support rows the weights […,S,1] with which all classes count alike, from their labels, one-hot.

    With even shots, or unless `balanced`, they are 1. A row or a class that is padding counts for nothing.
    """
    if not balanced:
        return tf.reduce_sum(members, -1, keepdims=True)
    shots = tf.reduce_sum(members, -2, keepdims=True)
    mean_shots = tf.reduce_sum(shots, -1, keepdims=True) / tf.reduce_sum(tf.minimum(shots, 1), -1, keepdims=True)
    return tf.matmul(members, mean_shots / tf.maximum(shots, 1), transpose_b=True)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
    """Averages the cross-entropy over all rows, each times any weight […,1].

    Labels broadcast against the logits' leading axes.
    """
    chosen = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits)
    if weights is not None:
        chosen *= tf.cast(weights, logits.dtype)
    return -tf.reduce_mean(tf.reduce_sum(chosen, -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Computes the accuracy in percent, over all rows."""
    return 100 * tf.reduce_mean(tf.cast(tf.argmax(logits, -1, tf.int32) == labels, logits.dtype))
