"""Proto-MAML, of "Meta-Dataset: A Dataset of Datasets for Learning to Learn from Few Examples" (Triantafillou et al.,
2020).

Its claim: a Prototypical Network is a linear layer, so MAML can start each task's output layer as that one. It then
has a good guess before its first step, and takes any number of classes.
"""

import tensorflow as tf

from metashot.methods.gradient import GradientLearner
from metashot.models.layers import class_means


class ProtoMaml(GradientLearner):
    name = "protomaml"
    fixed_way = False

    def output_layer(self, features: tf.Tensor, labels: tf.Tensor, way: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Starts as ProtoNet.

        −‖x − c‖² is 2c·x − ‖c‖², but for a term that all classes share. Gradients pass through the prototypes.
        """
        members = tf.one_hot(labels, way, dtype=features.dtype)
        prototypes = class_means(features[None], members[None])[0]
        return 2 * tf.transpose(prototypes), -tf.reduce_sum(tf.square(prototypes), 1)

    def loss_scale(self, rows: int, way: int, support_rows: int) -> float:
        """Takes the mean, so that one inner rate serves every way."""
        return 1.0
