"""Transductive fine-tuning: "A Baseline for Few-Shot Image Classification" (Dhillon et al., 2020).

A linear layer on normalised features starts from the class means. It and the backbone then take turns at lowering the
support's cross-entropy and the entropy of the queries' predictions.
"""

from typing import ClassVar

import keras
import tensorflow as tf

from metashot.heads.base import l2_normalize
from metashot.heads.fine_tuning import FineTuning, Tuner, support_loss
from metashot.presets.limits import within


class TransductiveFinetune(FineTuning):
    name = "transductive_finetune"
    transductive = True
    tuning: ClassVar = {"rate": (0.0, 5e-6, 5e-5, 5e-4)}

    rate: float = within(5e-5, 0, 1)
    steps: int = within(25, 0, 10_000)  # of each of the two losses
    entropy_weight: float = within(1.0, 0)

    def images_a_step(self, support: int, queries: int) -> int:
        return support + queries

    def solve(self, tuner: Tuner, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        sums = tf.matmul(members, tuner.features(support), transpose_a=True)
        kernel = tf.Variable(tf.transpose(l2_normalize(sums)))
        bias = tf.Variable(tf.zeros(members.shape[1]))
        optimizer = keras.optimizers.Adam(self.rate, epsilon=1e-8)

        def logits_of(features: tf.Tensor) -> tf.Tensor:
            return l2_normalize(features) @ kernel + bias

        def cross_entropy(features: tf.Tensor) -> tf.Tensor:
            return support_loss(logits_of(features), members)

        def entropy(features: tf.Tensor) -> tf.Tensor:
            logarithms = tf.nn.log_softmax(logits_of(features))
            return -self.entropy_weight * tf.reduce_mean(tf.reduce_sum(tf.exp(logarithms) * logarithms, -1))

        for _ in range(self.steps if self.rate else 0):
            for loss_of, images in ((cross_entropy, support), (entropy, query)):
                optimizer.apply(tuner.step(loss_of, images, [kernel, bias]), [kernel, bias])
        return logits_of(tuner.features(query))
