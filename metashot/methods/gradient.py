"""Gradient learners: a network, which of its weights adapt to a task, and how a gradient becomes a step.

`inner_step` and `update_task` are its two loops. It knows the network only through `stateless_call`: rows in, a
`Prediction` out.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.heads.predictor import Explanation, Hints
from metashot.methods import conv4_weights
from metashot.methods.base import Inspection, LearnedBackbone, Learner, MakeBackbone, Update
from metashot.models import noise
from metashot.models.aml import AmlNetwork, Prediction
from metashot.models.losses import accuracy, cross_entropy, row_weights
from metashot.models.network import is_statistic
from metashot.models.ops.products import linear
from metashot.models.ops.purpose import predicting
from metashot.models.raml import AaoModule
from metashot.models.training_mode import call_context
from metashot.models.variables import named_variables
from metashot.presets.settings import GradientSettings, Settings
from metashot.utils.errors import UserError
from metashot.utils.flags import Change

Weights = list[tf.Tensor]  # in the order of the network's trainable variables; then any of `output_layer`
_OF_NORMS = ("offset", "gain", "beta", "gamma")


class Adapted(NamedTuple):
    weights: Weights
    moments: list[Any]  # the support set's batch statistics in the inductive mode; otherwise empty


class GradientLearner(Learner):
    """Adapts a network to each task by gradient steps, and learns where to start. As it stands, it is MAML.

    A method changes `adapts`, to choose the weights; or `step` and `step_weights`, to transform their gradients.
    With `fixed_way = False` the network ends in its features, and `output_layer` gives each task a layer on them.
    """

    settings_class: ClassVar[type[Settings]] = GradientSettings
    network: ClassVar[type[AmlNetwork | AaoModule] | None] = None  # it replaces that of the next two which it extends
    conv4_network: ClassVar[type[AmlNetwork]] = AmlNetwork  # the whole network, where the backbone is conv4
    output_module: ClassVar[type[AaoModule]] = AaoModule  # on any other backbone, or on features
    has_gain: ClassVar[bool] = False  # whether conv4's batch norm has one
    fixed_way: ClassVar[bool] = True
    can_be_inspected = True

    def __init__(self, settings: Any, row_shape: tuple[int, ...], backbone: MakeBackbone | None) -> None:
        self.settings = settings
        self._check_network_is_used()
        self.model = self._make_conv4() if settings.has_conv4 else self._make_output_module(backbone)
        self.model.build((None, *row_shape))
        self.transductive = self.model.batch_statistics and not settings.inductive
        convolves = self.model.body is not None
        self.hints = Hints(
            convolves=convolves,
            can_vectorize=settings.has_conv4 or not convolves,
            loops_over_tasks=True,
            keeps_inner_steps=convolves and settings.inner_steps > 1,
        )
        self._names = {id(weight): name for name, weight in named_variables(self.model, "model").items()}
        # By position among the network's weights: those that adapt, each with what is learned about its step.
        self.adapted: dict[int, list[keras.Variable]] = {}
        self._adapts_body = False
        for index, weight in enumerate(self.model.trainable_variables):
            part = self._part_of(weight)
            if self.adapts(part, weight):
                self.adapted[index] = self.step_weights(weight)
                self._adapts_body |= part == "body"
        if not self.fixed_way:
            count = len(self.model.trainable_variables)
            self.adapted |= {count: [], count + 1: []}  # the output layer's kernel and bias

    @classmethod
    def create(cls, settings: Settings, row_shape: tuple[int, ...], backbone: MakeBackbone | None) -> Learner:
        return cls(settings, row_shape, backbone)

    def _check_network_is_used(self) -> None:
        needed = AmlNetwork if self.settings.has_conv4 else AaoModule
        if self.network and not issubclass(self.network, needed):
            raise UserError(
                f"The network of {self.settings.method} is no {needed.__name__}, which this backbone takes. "
                "An AmlNetwork goes with backbone=conv4, and an AaoModule with any other."
            )

    def _check_something_adapts(self) -> None:
        if not self.adapted:
            raise UserError(
                f"{self.settings.method} adapts no weight of this network, so it would stay at chance. Give it a "
                f"backbone that trains, with {Change('freeze_backbone', 'false')}, or add {Change('neck', 'gate')}."
            )

    def _make_conv4(self) -> AmlNetwork:
        settings = self.settings
        network: Any = self.network or self.conv4_network
        return network(
            settings.way if self.fixed_way else None,
            settings.filters,
            pool=settings.downsample != "stride",
            gain=self.has_gain,
            neck=settings.neck,
            dropout_rate=getattr(settings, "dropout", 0.0),
            padded=settings.downsample == "padded_pool",
            output_deviation=settings.output_deviation,
            name="network",
        )

    def _make_output_module(self, backbone: MakeBackbone | None) -> AaoModule:
        settings, body = self.settings, backbone() if backbone else None
        # A pre-trained backbone keeps its running statistics; a new one has none worth keeping.
        batch_statistics = body is not None and body.is_new and any(map(is_statistic, body.variables))
        dropout = getattr(settings, "dropout", 0.0)
        way = settings.way if self.fixed_way else None
        network: Any = self.network or self.output_module
        return network(way, dropout, settings.neck, body, batch_statistics, name="aao")

    def _part_of(self, weight: keras.Variable) -> str:
        for part, layer in (("body", self.model.body), ("head", self.model.classifier)):
            if layer is not None and any(weight is own for own in layer.weights):
                return part
        return "neck"

    # The two loops.

    def inner_step(self, weights: Weights, rows: tf.Tensor, labels: tf.Tensor, key: Any = None) -> Weights:
        """Takes one step on one task's support, θ' = θ − α ∘ ∇θ. Training and testing both call it."""
        adapted = {index: weights[index] for index in self.adapted}
        with tf.GradientTape(watch_accessed_variables=False) as inner_tape:
            inner_tape.watch(adapted)
            logits = self.run(weights, rows, key=key, embedded=not self._adapts_body).logits
            support_loss = self.support_loss(logits, labels)
        for index, gradient in inner_tape.gradient(support_loss, adapted, unconnected_gradients="zero").items():
            gradient = tf.stop_gradient(gradient) if self.settings.first_order else gradient
            adapted[index] -= self.step(gradient, *self.adapted[index])
        return [adapted.get(index, weight) for index, weight in enumerate(weights)]

    def _task_logits(self, task: Episodes, way: int) -> tf.Tensor:
        weights = self.first_weights(task.support, task.support_labels, way)  # θ
        rows = self._inner_rows(task.support, noise.fork(task.key, "support"))
        for step in range(self.settings.inner_steps):
            weights = self.inner_step(weights, rows, task.support_labels, noise.fork(task.key, f"inner {step}"))
        adapted = self.ready_for_queries(weights, task.support)  # θ'
        return self.run_queries(adapted, task.query, noise.fork(task.key, "query")).logits

    def update_task(self, task: Episodes) -> Update:
        """Differentiates the queries' loss through one task's inner steps. Its tensors have no batch axis."""
        with tf.GradientTape() as outer_tape, self.training_mode(task.key) as layers:
            query_logits = self._task_logits(task, self.settings.way)
            metrics = layers.with_losses(self.metrics(query_logits, task))
        gradients = self.gradients(outer_tape, metrics["loss/total"])
        return Update(gradients, self.for_each_query(metrics, task), layers.statistics())

    # What a method may change.

    def adapts(self, part: str, weight: keras.Variable) -> bool:
        """Says whether a weight of the `body`, the `neck` or the `head` changes in the inner loop."""
        return weight.name not in _OF_NORMS

    def step_weights(self, weight: keras.Variable) -> list[keras.Variable]:
        """Returns new variables, which the outer loop learns and `step` is given for this weight."""
        return []

    def step(self, gradient: tf.Tensor, *learned: keras.Variable) -> tf.Tensor:
        """Returns what an inner step subtracts from a weight."""
        return self.settings.inner_rate * gradient

    def output_layer(self, features: tf.Tensor, labels: tf.Tensor, way: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the first kernel [d,N] and bias [N] from a task's support features [S,d], if the way is free."""
        raise NotImplementedError

    def learned_for(self, weight: keras.Variable, group: str, start: Any) -> keras.Variable:
        """Returns a variable for `step_weights`, with the value `start`."""
        with keras.name_scope(group):
            return keras.Variable(np.asarray(start), dtype=weight.dtype, name=self.flat_name(weight))

    # The network, on weights that are passed in.

    def flat_name(self, weight: keras.Variable) -> str:
        """Returns a name for a variable that goes with this weight."""
        return self._names[id(weight)].replace("/", ".")

    def other_variables(self) -> list[keras.Variable]:
        return [variable for learned in self.adapted.values() for variable in learned]

    def calibrate(self, train: LabelledSet) -> None:
        """Scales fixed features.

        One gradient step on non-negative features favours the classes of large norm; scaling removes that.
        """
        self._check_something_adapts()
        if self.model.body is not None or self.settings.feature_scale == "raw":
            return
        mean = train.mean_row() if self.settings.feature_scale == "centred" else np.zeros(train.rows.shape[1:])
        self.model.scale.mean.assign(mean)
        norms = sum(np.linalg.norm(rows - mean, axis=1).sum() for rows in train.rows_by_class())
        self.model.scale.norm.assign(norms / len(train.order))

    def initial_weights(self) -> Weights:
        return [tf.convert_to_tensor(variable) for variable in self.model.trainable_variables]

    def _task_layer(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Weights:
        features = self._run_network(self.initial_weights(), support).logits
        return list(self.output_layer(features, labels, way))

    def first_weights(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Weights:
        """Returns the weights from which one task's adaptation starts."""
        return self.initial_weights() + ([] if self.fixed_way else self._task_layer(support, labels, way))

    def _run_network(self, weights: Weights, rows: tf.Tensor, **options: Any) -> Prediction:
        frozen = [variable.value for variable in self.model.non_trainable_variables]
        with call_context(training=False):
            return self.model.stateless_call(weights, frozen, rows, **options)[0]

    def run(self, weights: Weights, rows: tf.Tensor, **options: Any) -> Prediction:
        """Runs the network on these weights, with its dropout only where the options give it a `key`."""
        if self.fixed_way:
            return self._run_network(weights, rows, **options)
        *of_network, kernel, bias = weights
        features, probes = self._run_network(of_network, rows, **options)
        return Prediction(linear(features, kernel) + bias, probes)

    def ready_for_queries(self, weights: Weights, support: tf.Tensor) -> Adapted:
        if self.transductive or not self.model.batch_statistics:
            return Adapted(weights, [])
        with keras.StatelessScope(list(zip(self.model.trainable_variables, weights, strict=False))):
            return Adapted(weights, self.model.moments_of(support))

    def run_queries(self, adapted: Adapted, query: tf.Tensor, key: tf.Tensor | None = None) -> Prediction:
        return self.run(adapted.weights, query, moments=adapted.moments or None, key=key)

    def loss_scale(self, rows: int, way: int, support_rows: int) -> float:
        """Turns a mean over rows into their sum, divided by the shot: the scale that the rates assume."""
        return rows * way / support_rows

    def support_weights(self, labels: tf.Tensor, way: int) -> tf.Tensor:
        """Weighs the support's rows. Otherwise a step mostly learns which class has the most of them."""
        members = tf.one_hot(labels, way, dtype=keras.config.floatx())
        return row_weights(members, self.settings.balanced)

    def support_loss(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        rows, way = logits.shape[-2:]
        return cross_entropy(logits, labels, self.support_weights(labels, way)) * self.loss_scale(rows, way, rows)

    def query_loss(self, logits: tf.Tensor, task: Episodes) -> tf.Tensor:
        rows, way = logits.shape[-2:]
        return cross_entropy(logits, task.query_labels) * self.loss_scale(rows, way, task.support_labels.shape[-1])

    def for_each_query(self, metrics: dict[str, tf.Tensor], task: Episodes) -> dict[str, tf.Tensor]:
        """Takes the scale out of the reported losses, so that they compare with validation's and other methods'."""
        scale = self.loss_scale(task.query_labels.shape[-1], self.settings.way, task.support_labels.shape[-1])
        return {tag: value / scale if tag.startswith("loss/") else value for tag, value in metrics.items()}

    def metrics(self, logits: tf.Tensor, task: Episodes) -> dict[str, tf.Tensor]:
        """Returns the outer loss, its terms, and the accuracy."""
        l1, l2 = self.settings.l1, self.settings.l2
        penalised = [weight.value for weight in self.model.trainable_variables if weight.name not in _OF_NORMS]
        penalty = tf.add_n([l1 * tf.reduce_sum(tf.abs(w)) + l2 * tf.reduce_sum(tf.square(w)) for w in penalised])
        query_loss = self.query_loss(logits, task)
        return {
            "loss/total": query_loss + penalty,
            "loss/query_ce": query_loss,
            "loss/penalty": penalty,
            "accuracy/query": accuracy(logits, task.query_labels),
        }

    def _inner_rows(self, support: tf.Tensor, key: Any = None) -> tf.Tensor:
        """Embeds the support once, where the body does not adapt."""
        if self._adapts_body:
            return support
        with call_context(training=False):
            return self.model.embed(support, key=key)

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.for_each_task(lambda task: self._task_logits(task, way), episodes)

    def update(self, episodes: Episodes) -> Update:
        return self.mean_over_tasks(self.update_task, episodes)

    # Testing.

    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Weights:
        """Returns the weights of each task of a batch, at test time.

        It changes no variable, and keeps no tape across steps.
        """
        rows = support if self.model.body is None else self.for_each_task(self._inner_rows, support)
        first = [tf.broadcast_to(weight, [labels.shape[0], *weight.shape]) for weight in self.initial_weights()]
        if not self.fixed_way:
            first += self.for_each_task(lambda *task: self._task_layer(task[0], task[1], way), support, labels)
        return tf.while_loop(
            lambda step, _: step < (self.settings.test_inner_steps or self.settings.inner_steps),
            lambda step, weights: (step + 1, self.for_each_task(self.inner_step, weights, rows, labels)),
            (0, first),
        )[1]

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Adapted:
        weights = self.fine_tune(support, labels, way)
        if self.transductive or not self.model.batch_statistics:
            return Adapted(weights, [])
        return self.for_each_task(self.ready_for_queries, weights, support)

    def predict(self, adapted: Adapted, query: tf.Tensor) -> tf.Tensor:
        with predicting():
            return self.for_each_task(self.run_queries, adapted, query).logits

    def explain(self, support: tf.Tensor, labels: tf.Tensor, query: tf.Tensor, way: int) -> list[Explanation]:
        if self.settings.neck != "gate":
            return []
        probes = self.for_each_task(self.run_queries, self.adapt(support, labels, way), query).probes
        if "gate" not in probes:  # of a user's network
            return []
        meaning = "After adaptation, it multiplies each channel of a query's features by this number."
        return [Explanation("The gate", meaning, tf.reshape(probes["gate"], [*query.shape[:2], -1]), "channels")]

    def inspect(self, episodes: Episodes) -> Inspection:
        first = self.first_weights(episodes.support[0], episodes.support_labels[0], self.settings.way)
        unadapted = self.ready_for_queries(first, episodes.support[0])
        before = self.run_queries(unadapted, episodes.query[0]).logits
        adapted = self.adapt(episodes.support, episodes.support_labels, self.settings.way)
        after = self.for_each_task(self.run_queries, adapted, episodes.query)
        scalars = {
            "accuracy/before_adaptation": accuracy(before, episodes.query_labels),
            "accuracy/after_adaptation": accuracy(after.logits, episodes.query_labels),
        }
        return Inspection(after.logits, scalars, after.probes)

    # To and from a backbone.

    def weights_from_pretraining(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self.settings.has_conv4:
            return super().weights_from_pretraining(stored)
        first = {name: variable.numpy() for name, variable in self.variables.items()}
        return first | conv4_weights.from_backbone(stored)

    def learned_backbone(self, images: Callable[[], np.ndarray]) -> LearnedBackbone | None:
        body, architecture = self.model.body, None
        if body is None:
            return None
        if self.settings.has_conv4:
            architecture, body = conv4_weights.as_backbone(body, self.settings, images().shape[1:])
        if self.model.batch_statistics:
            moments = tf.nest.flatten(self.model.moments_of(tf.constant(images())))
            for statistic, value in zip(filter(is_statistic, body.weights), moments, strict=True):
                statistic.assign(value)
        return LearnedBackbone(architecture, body)
