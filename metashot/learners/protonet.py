"""Prototypical Networks (Snell et al., 2017): the squared distance to each class's mean, in a learned space."""

import keras
import tensorflow as tf

from metashot.configs.image_settings import ProtoNetSettings
from metashot.data.episodes import Episodes
from metashot.learners.base import Learner, Update, accuracy, cross_entropy
from metashot.models.convnet import Moments
from metashot.models.layers import class_means
from metashot.models.representations import Conv4


def _closeness(prototypes: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    """Minus the squared distances [B,Q,N], but for each query's own norm, which no softmax sees."""
    return 2 * tf.matmul(features, prototypes, transpose_b=True) - tf.reduce_sum(tf.square(prototypes), -1)[:, None]


class ProtoNet(Learner):
    transductive = False
    jit_compile = False  # oneDNN's convolutions are faster than XLA's on a CPU
    tasks_per_prediction = 2
    tasks_per_cpu_group = 1

    def __init__(self, settings: ProtoNetSettings, row_shape: tuple[int, ...]) -> None:
        self.settings, self._network = settings, Conv4(settings.filters, name="conv4")
        self.model = keras.Sequential([keras.Input(row_shape), self._network], name="protonet")

    def vectorize(self, tasks: int) -> None:
        super().vectorize(tasks)
        self._network.convnet.convolve_by_patches()

    def _features(self, images: tf.Tensor) -> tf.Tensor:
        """[B,n,…] to [B,n,d], with the running statistics."""
        features = self._network(tf.cast(tf.reshape(images, [-1, *images.shape[2:]]), tf.float32) / 255)
        return tf.reshape(features, [*images.shape[:2], features.shape[-1]])

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return class_means(self._features(support), tf.one_hot(labels, way))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return _closeness(adapted, self._features(query))

    def _update_task(self, task: Episodes) -> Update:
        """Batch norm takes its statistics from the task's support and queries together."""
        rows = task.support.shape[0]
        with tf.GradientTape() as tape:
            maps, moments = self._network.convnet(tf.cast(tf.concat([task.support, task.query], 0), tf.float32) / 255)
            support, query = tf.split(tf.reshape(maps, [1, maps.shape[0], -1]), [rows, maps.shape[0] - rows], 1)
            logits = _closeness(class_means(support, tf.one_hot(task.support_labels[None], self.settings.way)), query)
            loss = cross_entropy(logits, task.query_labels)
        metrics = {"loss/total": loss, "accuracy/query": accuracy(logits, task.query_labels)}
        return Update(tape.gradient(loss, self.trainable_variables), metrics, moments)

    def update(self, episodes: Episodes) -> Update:
        return self.mean_over_tasks(self._update_task, episodes)

    def track(self, statistics: list[Moments]) -> None:
        self._network.track(statistics)
