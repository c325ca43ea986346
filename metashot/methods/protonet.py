""" "Prototypical Networks for Few-shot Learning" (Snell et al., 2017).

Its claim: in a learned space, the squared distance to each class's mean is all the classifier that a task needs.
"""

import tensorflow as tf

from metashot.heads.base import euclidean_logits, one_hot_like
from metashot.methods.episodic import EpisodicLearner
from metashot.models import layers


class ProtoNet(EpisodicLearner):
    name = "protonet"

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return layers.class_means(support, one_hot_like(labels, way, support))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return euclidean_logits(query, adapted)
