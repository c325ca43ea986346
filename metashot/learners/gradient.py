"""The one gradient learner: a network, which of its weights adapt to a task, and how a gradient becomes a step.

It knows the network only through `stateless_call`: rows in, a `Prediction` out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from metashot.configs.limits import one_of, within
from metashot.configs.settings import AdamSettings, ImageSettings, Settings
from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.lazy import keras, noise, tf
from metashot.learners.base import Inspection, Learner, Update, accuracy, cross_entropy

if TYPE_CHECKING:
    from metashot.models.aml import Prediction

Weights = list["tf.Tensor"]  # in the order of the network's trainable variables
_OF_NORMS = ("offset", "gain", "beta", "gamma")
_CONV4_ARCHITECTURES = {"pool": "conv4", "stride": "conv4_strided", "padded_pool": "conv4_padded"}


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(ImageSettings):
    """A backbone with an output layer, which adapts to each task."""

    fixed_way: ClassVar[bool] = True

    filters: int = within(32, 1, 1024)
    downsample: str = one_of("pool", "stride", "padded_pool")  # of conv4
    output_deviation: float = within(0.0, 0)  # of the first weights of conv4's output layer; 0: Glorot's
    neck: str = one_of("none", "gate", "conv")  # between the backbone and the output layer
    feature_scale: str = one_of("centred", "norm", "raw")  # of a frozen backbone's features

    @property
    def is_transductive(self) -> bool:
        return self.backbone == "conv4" and not self.inductive

    @property
    def unused(self) -> dict[str, str]:
        unused = super().unused | ({"feature_scale": "the backbone trains"} if self.trains_backbone else {})
        if self.backbone != "conv4":
            unused |= dict.fromkeys(("downsample", "output_deviation"), "the backbone is not conv4")
        return unused


@dataclass(frozen=True, kw_only=True)
class GradientSettings(NetworkSettings, AdamSettings):
    """The settings of a `GradientLearner`. Subclass it, as a frozen dataclass, to add a method's own."""

    task_pool: int = within(200_000, 0)
    decay_factor: float = within(1.0, 0, 1)
    weight_decay: float = within(0.0, 0, 1)
    clip_value: float = within(10.0, 0)
    clip_norm: float = within(0.0, 0)

    inner_rate: float = within(0.01, 0)
    inner_steps: int = within(5, 1, 50)
    test_inner_steps: int = within(10, 0, 10_000)  # 0: as many as in training
    first_order: bool = False
    dropout: float = within(0.0, 0, 0.99)
    l1: float = within(0.0, 0)
    l2: float = within(0.0, 0)


class Adapted(NamedTuple):
    weights: Weights
    moments: list[Any]  # the support set's batch statistics in the inductive mode; otherwise empty


class GradientLearner(Learner):
    """Adapts a network to each task by gradient steps, and learns where to start. As it stands, it is MAML.

    A method changes `adapts`, to choose the weights; or `step` and `step_weights`, to transform their gradients.
    """

    settings_class: ClassVar[type[Settings]] = GradientSettings
    has_gain: ClassVar[bool] = False  # whether conv4's batch norm has one
    can_be_inspected = loops_over_tasks = True

    def __init__(self, settings: Any, row_shape: tuple[int, ...], backbone: Callable[[], keras.Model] | None) -> None:
        """`backbone` makes the network that is to train with it, unless the rows are features already."""
        from metashot.models.aml import AmlNetwork
        from metashot.models.network import is_statistic
        from metashot.models.raml import AaoModule

        way, neck, dropout = settings.way, settings.neck, getattr(settings, "dropout", 0.0)
        if settings.backbone == "conv4":
            self._batch_statistics = True
            self.model = AmlNetwork(
                way,
                settings.filters,
                pool=settings.downsample != "stride",
                gain=self.has_gain,
                neck=neck,
                dropout_rate=dropout,
                padded=settings.downsample == "padded_pool",
                output_deviation=settings.output_deviation,
                name="network",
            )
        else:
            body = backbone() if backbone else None
            # A pre-trained backbone keeps its running statistics; a new one has none worth keeping.
            self._batch_statistics = body is not None and body.is_new and any(map(is_statistic, body.variables))
            for layer in body._flatten_layers() if body else ():
                if isinstance(layer, keras.layers.Dropout):  # batch statistics take the training mode, in tests too
                    layer.rate = 0.0
            self.model = AaoModule(way, dropout, neck, body, self._batch_statistics, name="aao")
            self.can_vectorize = body is None
        self.model.build((None, *row_shape))
        self.settings, self.convolves = settings, self.model.body is not None
        self.transductive = self._batch_statistics and not settings.inductive
        self.keeps_inner_steps = self.convolves and settings.inner_steps > 1

        parts = {"body": self.model.body, "head": self.model.classifier}
        part_of = {id(weight): part for part, layer in parts.items() if layer for weight in layer.weights}
        weights = [(part_of.get(id(weight), "neck"), weight) for weight in self.model.trainable_variables]
        # By position among the network's weights: those that adapt, each with what is learned about its step.
        self.adapted = {
            n: self.step_weights(weight) for n, (part, weight) in enumerate(weights) if self.adapts(part, weight)
        }
        self._adapts_body = any(weights[number][0] == "body" for number in self.adapted)

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        """Whether a weight of the `body`, the `neck` or the `head` changes in the inner loop."""
        return weight.name not in _OF_NORMS

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        """New variables, which the outer loop learns and `step` is given for this weight."""
        return []

    def step(self, gradient: tf.Tensor, *learned: keras.Variable) -> tf.Tensor:
        """What an inner step subtracts from a weight."""
        return self.settings.inner_rate * gradient

    def learned_for(self, weight: keras.Variable, group: str, start: Any) -> keras.Variable:
        """A variable for `step_weights`, with its first value."""
        with keras.name_scope(group):
            return keras.Variable(np.asarray(start), dtype=weight.dtype, name=weight.path.replace("/", "."))

    def other_variables(self) -> list[keras.Variable]:
        return [variable for learned in self.adapted.values() for variable in learned]

    def calibrate(self, train: LabelledSet) -> None:
        """One gradient step on non-negative features favours the classes of large norm; scaling removes that."""
        if self.convolves or self.settings.feature_scale == "raw":
            return
        mean = train.mean_row() if self.settings.feature_scale == "centred" else np.zeros(train.rows.shape[1:])
        self.model.scale.mean.assign(mean)
        norms = sum(np.linalg.norm(rows - mean, axis=1).sum() for rows in train.rows_by_class())
        self.model.scale.norm.assign(norms / len(train.order))

    def initial_weights(self) -> Weights:
        return [tf.convert_to_tensor(variable) for variable in self.model.trainable_variables]

    def run(self, weights: Weights, rows: tf.Tensor, **options: Any) -> Prediction:
        frozen = [variable.value for variable in self.model.non_trainable_variables]
        return self.model.stateless_call(weights, frozen, rows, **options)[0]

    def ready_for_queries(self, weights: Weights, support: tf.Tensor) -> Adapted:
        if self.transductive or not self._batch_statistics:
            return Adapted(weights, [])
        with keras.StatelessScope(list(zip(self.model.trainable_variables, weights, strict=True))):
            return Adapted(weights, self.model.moments_of(support))

    def run_queries(self, adapted: Adapted, query: tf.Tensor, key: tf.Tensor | None = None) -> Prediction:
        return self.run(adapted.weights, query, moments=adapted.moments or None, key=key)

    def loss(self, logits: tf.Tensor, labels: tf.Tensor, support_rows: int) -> tf.Tensor:
        """Summed over rows and divided by the shot: the scale that the rates and penalties assume."""
        return cross_entropy(logits, labels) * (labels.shape[-1] * self.settings.way / support_rows)

    def _inner_rows(self, support: tf.Tensor) -> tf.Tensor:
        """A body that does not adapt sees the support once."""
        return support if self._adapts_body else self.model.embed(support)

    def _inner_step(self, weights: Weights, rows: tf.Tensor, labels: tf.Tensor, key: Any = None) -> Weights:
        adapted = {index: weights[index] for index in self.adapted}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(adapted)
            logits = self.run(weights, rows, key=key, embedded=not self._adapts_body).logits
            loss = self.loss(logits, labels, labels.shape[0])
        for index, gradient in tape.gradient(loss, adapted, unconnected_gradients="zero").items():
            gradient = tf.stop_gradient(gradient) if self.settings.first_order else gradient
            adapted[index] -= self.step(gradient, *self.adapted[index])
        return [adapted.get(index, weight) for index, weight in enumerate(weights)]

    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor) -> Weights:
        """The weights of each task of a batch, at test time. It changes no variable, and keeps no tape across steps."""
        rows = self.for_each_task(self._inner_rows, support) if self.convolves else support
        return tf.while_loop(
            lambda step, _: step < (self.settings.test_inner_steps or self.settings.inner_steps),
            lambda step, weights: (step + 1, self.for_each_task(self._inner_step, weights, rows, labels)),
            (0, [tf.broadcast_to(weight, [labels.shape[0], *weight.shape]) for weight in self.initial_weights()]),
        )[1]

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Adapted:
        weights = self.fine_tune(support, labels)
        if self.transductive or not self._batch_statistics:
            return Adapted(weights, [])
        return self.for_each_task(self.ready_for_queries, weights, support)

    def predict(self, adapted: Adapted, query: tf.Tensor) -> tf.Tensor:
        return self.for_each_task(self.run_queries, adapted, query).logits

    def _task_logits(self, task: Episodes) -> tf.Tensor:
        weights, rows = self.initial_weights(), self._inner_rows(task.support)
        for step in range(self.settings.inner_steps):
            weights = self._inner_step(weights, rows, task.support_labels, noise.fork(task.key, f"inner {step}"))
        adapted = self.ready_for_queries(weights, task.support)
        return self.run_queries(adapted, task.query, noise.fork(task.key, "query")).logits

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.for_each_task(self._task_logits, episodes)

    def metrics(self, logits: tf.Tensor, task: Episodes) -> dict[str, tf.Tensor]:
        """The outer loss, its terms, and the accuracy."""
        l1, l2 = self.settings.l1, self.settings.l2
        penalised = [weight.value for weight in self.model.trainable_variables if weight.name not in _OF_NORMS]
        penalty = tf.add_n([l1 * tf.reduce_sum(tf.abs(w)) + l2 * tf.reduce_sum(tf.square(w)) for w in penalised])
        query_loss = self.loss(logits, task.query_labels, task.support_labels.shape[-1])
        return {
            "loss/total": query_loss + penalty,
            "loss/query_ce": query_loss,
            "loss/penalty": penalty,
            "accuracy/query": accuracy(logits, task.query_labels),
        }

    def update_task(self, task: Episodes) -> Update:
        """`update` for one task, whose tensors have no batch axis."""
        with tf.GradientTape() as tape:
            metrics = self.metrics(self._task_logits(task), task)
        return Update(self.gradients(tape, metrics["loss/total"]), metrics)

    def update(self, episodes: Episodes) -> Update:
        return self.mean_over_tasks(self.update_task, episodes)

    def inspect(self, episodes: Episodes) -> Inspection:
        unadapted = self.ready_for_queries(self.initial_weights(), episodes.support[0])
        before = self.run_queries(unadapted, episodes.query[0]).logits
        adapted = self.adapt(episodes.support, episodes.support_labels, self.settings.way)
        after = self.for_each_task(self.run_queries, adapted, episodes.query)
        scalars = {
            "accuracy/before_adaptation": accuracy(before, episodes.query_labels),
            "accuracy/after_adaptation": accuracy(after.logits, episodes.query_labels),
        }
        return Inspection(after.logits, scalars, after.probes)

    def learned_backbone(self, images: Callable[[], np.ndarray]) -> tuple[str | None, keras.Model] | None:
        from metashot.models.backbones.representations import build_representation
        from metashot.models.network import is_statistic

        body, architecture = self.model.body, None
        moments = tf.nest.flatten(self.model.moments_of(tf.constant(images()))) if self._batch_statistics else None
        if self.settings.backbone == "conv4":
            architecture = _CONV4_ARCHITECTURES[self.settings.downsample]
            own = {weight.path.split("/", 2)[-1]: weight for weight in body.weights}
            body = build_representation(architecture, self.settings.filters, images().shape[1:])
            for weight in body.trainable_weights:
                weight.assign(own.get(weight.path.split("/", 2)[-1], weight))
        for statistic, value in zip(filter(is_statistic, body.weights), moments, strict=True) if moments else ():
            statistic.assign(value)
        return body and (architecture, body)
