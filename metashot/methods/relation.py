""" "Learning to Compare: Relation Network for Few-Shot Learning" (Sung et al., 2018).

A small ConvNet scores each pair of a query and a class. Its loss is the squared error of those scores.
"""

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.base import one_hot_like
from metashot.heads.predictor import Hints
from metashot.methods.episodic import EpisodicLearner
from metashot.models import layers
from metashot.models.losses import accuracy
from metashot.models.relation import RelationModule
from metashot.presets.settings import EpisodicSettings


class RelationNetwork(EpisodicLearner):
    name = "relation"
    takes_maps = True
    gives_probabilities = False  # it is trained through a sigmoid for each class
    hints = Hints(convolves=True, can_vectorize=False)
    transductive = True  # its batch norm sees all of a task's pairs, in testing too

    def __init__(self, settings: EpisodicSettings, row_shape: tuple[int, ...]) -> None:
        self.settings, self.model = settings, RelationModule(settings.filters, name="relation")
        self._map_shape = (1, 1, *row_shape)[-3:]
        self.model.build((None, *self._map_shape))

    def _maps(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, [*rows.shape[:2], *self._map_shape])

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        """Multiplies the mean by the shot of training: the authors' sum, where shots are as they were then."""
        flat = tf.reshape(support, [*labels.shape, -1])
        return self._maps(self.settings.shot * layers.class_means(flat, one_hot_like(labels, way, support)))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self.for_each_task(self.model, adapted, self._maps(query))

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        way, labels = self.settings.training_shape.way, episodes.query_labels
        logits = self.logits(episodes, way)
        error = tf.reduce_mean(tf.square(tf.sigmoid(logits) - one_hot_like(labels, way, logits)))
        return {"loss/total": error, "accuracy/query": accuracy(logits, labels)}
