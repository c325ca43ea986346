"""Episodic learners: a differentiable head on features, alone or on a backbone that trains with it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.base import Head
from metashot.heads.predictor import Explanation, Hints, Predictor
from metashot.methods.base import LearnedBackbone, Learner, MakeBackbone, Update
from metashot.models.backbones.representations import Conv4
from metashot.models.losses import accuracy, cross_entropy
from metashot.models.network import as_vectors
from metashot.models.variables import is_ours, named_variables, numbered
from metashot.presets.settings import EpisodicSettings, Settings
from metashot.utils.errors import UserError


class EpisodicLearner(Learner):
    """A differentiable head on features [B,n,d], trained on episodes together with any backbone.

    Name a `head`, or write `adapt` and `predict`. The loss is the queries' cross-entropy, unless you write `measure`.
    As in a Keras model, the layers that it holds are trained and saved, their dropout acts only in training, and
    their regularisers count.
    """

    settings_class: ClassVar[type[Settings]] = EpisodicSettings
    takes_maps: ClassVar[bool] = False  # whether a backbone's maps reach it whole, and not as their mean
    head: Head

    def __init__(self, settings: Any, row_shape: tuple[int, ...]) -> None:
        self.settings = settings
        self.model = keras.Model(name=settings.method)
        self.model.built = True

    @classmethod
    def create(cls, settings: Settings, row_shape: tuple[int, ...], backbone: MakeBackbone | None) -> Learner:
        if backbone is None:
            return cls._on_features(settings, row_shape)
        if cls.calibrate is not Learner.calibrate:
            raise UserError(
                f"{settings.method} needs features that stay as they are, so its backbone cannot train. "
                "Give it a pre-trained backbone, with freeze_backbone=true."
            )
        network = backbone()
        feature_shape = network.output_shape[1:] if cls.takes_maps else network.output_shape[-1:]
        return EndToEnd(network, cls._on_features(settings, feature_shape))

    @classmethod
    def _on_features(cls, settings: Settings, row_shape: tuple[int, ...]) -> "EpisodicLearner":
        learner = cls(settings, row_shape)
        learner.settings = settings
        if not all(layer.built for layer in learner.layers):
            learner._build_layers(row_shape)
        if learner._has_layers_with_state():
            learner.hints = replace(learner.hints, can_vectorize=False, loops_over_tasks=True)
        return learner

    def _build_layers(self, row_shape: tuple[int, ...]) -> None:
        """Scores one made-up task, since Keras makes a layer's weights at its first call."""
        way, shot, query = self.settings.training_shape
        support, queries = (tf.ones([1, way * rows, *row_shape], keras.config.floatx()) for rows in (shot, query))
        labels, query_labels = (tf.repeat(tf.range(way), rows)[None] for rows in (shot, query))
        task = Episodes(support, labels, queries, query_labels, tf.zeros([1, 2], tf.uint32))
        self.logits(task, way)
        self.measure(task)

    def _has_layers_with_state(self) -> bool:
        """Looks for a user's dropout, batch norm or the like.

        They see one task at a time, so that grouping changes no result.
        """
        inner = (layer for outer in self.layers for layer in outer._flatten_layers() if not is_ours(layer))
        return any(layer.non_trainable_variables for layer in inner if not isinstance(layer, keras.Model))

    def add_weight(self, name: str, start: Any, trainable: bool = True) -> keras.Variable:
        """Returns a new variable, with the value `start`, that the checkpoint keeps."""
        initializer = keras.initializers.Constant(start)
        return self.model.add_weight(shape=np.shape(start), initializer=initializer, trainable=trainable, name=name)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self.head.adapt(support, labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self.head.predict(adapted, query)

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """Returns `loss/total`, `accuracy/query` and any other means over the tasks, in training mode."""
        logits = self.training_logits(episodes, self.settings.training_shape.way)
        labels = episodes.query_labels
        return {"loss/total": cross_entropy(logits, labels), "accuracy/query": accuracy(logits, labels)}

    @staticmethod
    def losses(weighted: Mapping[str, tuple[float, tf.Tensor]]) -> dict[str, tf.Tensor]:
        """Returns the total and its terms, from each term's weight and value. A term of weight 0 is never computed."""
        used = {tag: pair for tag, pair in weighted.items() if pair[0]}
        total = sum(weight * term for weight, term in used.values())
        return {"loss/total": total, **{tag: term for tag, (_, term) in used.items()}}

    def _update_together(self, episodes: Episodes) -> Update:
        key = None if episodes.key is None else episodes.key[0]
        with tf.GradientTape() as tape, self.training_mode(key) as layers:
            metrics = layers.with_losses(self.measure(episodes))
        return Update(self.gradients(tape, metrics["loss/total"]), metrics, layers.statistics())

    def update_task(self, task: Episodes) -> Update:
        """Computes `update` for one task, whose tensors have no batch axis."""
        return self._update_together(tf.nest.map_structure(lambda x: x[None], task))

    def update(self, episodes: Episodes) -> Update:
        if self._has_layers_with_state():
            return self.mean_over_tasks(self.update_task, episodes)
        return self._update_together(episodes)


class Search(EpisodicLearner):
    """A run that descends no gradient. Each step moves to the next candidate, and validation chooses among them."""

    descends = False

    def try_candidate(self, number: tf.Tensor) -> None:
        """Moves to a candidate, whose `number` counts from 1."""


class OnBackbone(Predictor):
    """A predictor of features, behind a network that makes them with its running statistics."""

    def __init__(self, backbone: keras.Model, predictor: Predictor, takes_maps: bool) -> None:
        self.model, self.predictor, self._takes_maps = backbone, predictor, takes_maps
        self.transductive = predictor.transductive
        self.jit_compile = predictor.jit_compile
        self.gives_probabilities = predictor.gives_probabilities
        self.needs_sorted_queries = predictor.needs_sorted_queries
        is_conv4 = isinstance(backbone.layers[-1], Conv4)  # whose convolutions have a form for all tasks at once
        self.hints = Hints(convolves=True, can_vectorize=is_conv4 and predictor.hints.can_vectorize)

    def _embed(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = self.model(images, training=training)
        return features if self._takes_maps else as_vectors(features)

    def _features(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Embeds images [B,n,…] as features [B,n,d]."""
        features = self._embed(tf.reshape(images, [-1, *images.shape[2:]]), training)
        return tf.reshape(features, [*images.shape[:2], *features.shape[1:]])

    def split_encoder(self) -> tuple[Callable[[tf.Tensor], tf.Tensor], Predictor]:
        return self._embed, self.predictor

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self.predictor.adapt(self._features(support), labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self.predictor.predict(adapted, self._features(query))

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        embedded = episodes._replace(support=self._features(episodes.support), query=self._features(episodes.query))
        return self.predictor.logits(embedded, way)

    def familiarity(self, logits: tf.Tensor) -> tf.Tensor:
        return self.predictor.familiarity(logits)

    def explain(self, support: tf.Tensor, labels: tf.Tensor, query: tf.Tensor, way: int) -> list[Explanation]:
        return self.predictor.explain(self._features(support), labels, self._features(query), way)

    def shuffled(self, how: str) -> Predictor:
        return OnBackbone(self.model, self.predictor.shuffled(how), self._takes_maps)


class EndToEnd(OnBackbone, EpisodicLearner):
    """An episodic learner whose backbone trains. Batch norm then sees one task's support and queries together."""

    predictor: EpisodicLearner

    def __init__(self, backbone: keras.Model, learner: EpisodicLearner) -> None:
        super().__init__(backbone, learner, learner.takes_maps)
        self.settings = learner.settings

    @property
    def layers(self) -> list[keras.Layer]:
        return [self.model, *self.predictor.layers]

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return numbered([*named_variables(self.model, "backbone").items(), *self.predictor.variables.items()])

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        return self.predictor.stacks_tensors(variable)

    def _embedded(self, task: Episodes) -> Episodes:
        """Embeds a batch of one task, in training mode."""
        features = self._features(tf.concat([task.support, task.query], 1), training=True)
        support, query = tf.split(features, [task.support.shape[1], task.query.shape[1]], 1)
        return task._replace(support=support, query=query)

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.predictor.training_logits(self._embedded(episodes), way)

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        return self.predictor.measure(self._embedded(episodes))

    def update(self, episodes: Episodes) -> Update:
        return self.mean_over_tasks(self.update_task, episodes)

    def learned_backbone(self, images: Callable[[], np.ndarray]) -> LearnedBackbone:
        return LearnedBackbone(None, self.model)
