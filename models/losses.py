"""The loss and the score of a classifier."""

import tensorflow as tf


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Averages the cross-entropy over all rows. Labels broadcast against the logits' leading axes."""
    chosen = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits)
    return -tf.reduce_mean(tf.reduce_sum(chosen, -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Computes the accuracy in percent, over all rows."""
    return 100 * tf.reduce_mean(tf.cast(tf.argmax(logits, -1, tf.int32) == labels, logits.dtype))
