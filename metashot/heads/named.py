"""What the heads that take the classes' names share. A name is a unit vector in the space of the images' features."""

from typing import Any

import numpy as np
import tensorflow as tf

from metashot.data.episodes import EpisodeBatch
from metashot.heads.base import ONE_PASS, Head, one_hot_like
from metashot.heads.predictor import PADDING
from metashot.models import layers


def with_names(support: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Puts after each support row's features the vector of its class's name, as `NamedHead.adapt` takes them."""
    return np.concatenate([support, names], -1)


class NamedHead(Head):
    hints = ONE_PASS
    name_vectors = np.zeros((0, 0), np.float32)  # [classes,d], of the set whose tasks it is to be given

    def support_of(self, batch: EpisodeBatch) -> np.ndarray:
        classes = np.take_along_axis(batch.classes, batch.support_labels, 1)
        return with_names(batch.support, self.name_vectors[classes] * (batch.support_labels != PADDING)[..., None])

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        features, names = tf.split(support, 2, -1)
        return self.adapt_with_names(features, labels, layers.class_means(names, one_hot_like(labels, way, names)))

    def adapt_with_names(self, support: tf.Tensor, labels: tf.Tensor, names: tf.Tensor) -> Any:
        """Returns all that `predict` needs to know of the support [B,S,d] and of the classes' names [B,N,d]."""
        raise NotImplementedError
