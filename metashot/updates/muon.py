"""Muon's step (Jordan et al., 2024): a kernel moves equally far along each singular direction of its momentum."""

import math

import tensorflow as tf

_MOMENTUM, _ITERATIONS = 0.95, 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315  # its authors' polynomial, which takes singular values near 1
_ROOT_MEAN_SQUARE = 0.2  # of a typical step of Adam, so that the two share a learning rate (Liu et al., 2025)


def orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    """Takes Newton-Schulz iterations, on the Gram matrix of the shorter side: they need the long one only twice."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(orthogonalized(tf.transpose(matrix)))
    matrix = tf.math.l2_normalize(matrix, epsilon=1e-30)
    gram, identity = tf.matmul(matrix, matrix, transpose_a=True), tf.eye(matrix.shape[1])
    product = None
    for _ in range(_ITERATIONS):
        factor = _LINEAR * identity + _CUBIC * gram + _QUINTIC * gram @ gram
        product = factor if product is None else product @ factor
        gram = factor @ gram @ factor
    return matrix @ product


def direction(gradient: tf.Tensor, mean: tf.Variable) -> tf.Tensor:
    """Computes the step of a convolution's kernel. It moves `mean`, and looks ahead as Nesterov's momentum does."""
    ahead = gradient + _MOMENTUM * mean.assign(_MOMENTUM * mean + gradient)
    matrix = tf.reshape(ahead, [-1, ahead.shape[-1]])
    return tf.reshape(_ROOT_MEAN_SQUARE * math.sqrt(max(matrix.shape)) * orthogonalized(matrix), ahead.shape)
