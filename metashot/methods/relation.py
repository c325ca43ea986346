"""The Relation Network (Sung et al., 2018): a small ConvNet scores each pair of a query and a class."""

from __future__ import annotations

from metashot.configs.presets import TWENTY_WAY, beside_aml
from metashot.configs.settings import EpisodicSettings
from metashot.data.episodes import Episodes
from metashot.heads.base import members_of
from metashot.lazy import layers, tf
from metashot.learners.base import EpisodicLearner, accuracy
from metashot.learners.registry import register


class RelationNetwork(EpisodicLearner):
    name = "relation"
    takes_maps = convolves = True
    can_vectorize = False
    transductive = True  # its batch norm sees all of a task's pairs, in testing too

    def __init__(self, settings: EpisodicSettings, row_shape: tuple[int, ...]) -> None:
        from metashot.models.relation import RelationModule

        self.settings, self.model = settings, RelationModule(settings.filters, name="relation")
        self._map_shape = (1, 1, *row_shape)[-3:]
        self.model.build((None, *self._map_shape))

    def _maps(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, [*rows.shape[:2], *self._map_shape])

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        """The mean, times the shot of training: the authors' sum, where shots are as they were then."""
        flat = tf.reshape(support, [*labels.shape, -1])
        return self._maps(self.settings.shot * layers.class_means(flat, members_of(labels, way, support)))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self.for_each_task(self.model, adapted, self._maps(query))

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        way, labels = self.settings.training_shape[0], episodes.query_labels
        logits = self.logits(episodes, way)
        error = tf.reduce_mean(tf.square(tf.sigmoid(logits) - members_of(labels, way, logits)))
        return {"loss/total": error, "accuracy/query": accuracy(logits, labels)}


_RELATION = {"backbone": "conv4_maps", "batch_size": 1, "steps": 500_000, "decay_every": 100_000, "clip_norm": 0.5}
register(RelationNetwork, **beside_aml("relation", _RELATION, cpu=TWENTY_WAY | {"steps": 1_600, "train_way": 10}))
