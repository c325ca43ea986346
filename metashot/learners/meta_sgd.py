"""MAML, and Meta-SGD, which also learns the inner rate of each parameter."""

import keras
import tensorflow as tf

from metashot.configs.image_settings import InnerLoopSettings
from metashot.data.episodes import Episodes
from metashot.learners.adaptive import AdaptiveLearner, Weights
from metashot.learners.base import Inspection, Update, accuracy, cross_entropy
from metashot.models.noise import fork


class Maml(AdaptiveLearner):
    settings: InnerLoopSettings

    def __init__(self, settings: InnerLoopSettings, network: keras.Model) -> None:
        super().__init__(settings, network)
        if settings.inner_steps > 1:  # each step keeps its activations, and two tasks' would double that memory
            self.groups_at_once = 1
        if getattr(settings, "image_size", 0) <= 28 and settings.way <= 5:  # one such task cannot keep two cores busy
            self.tasks_per_cpu_group = 2
        # By position among the network's weights. Batch norm's offsets are learned, but not adapted.
        self.rates = {
            index: self._make_rate(variable)
            for index, variable in enumerate(network.trainable_variables)
            if variable.name in ("kernel", "bias")
        }

    def _make_rate(self, variable: keras.Variable) -> keras.Variable | float:
        return self.settings.inner_rate

    def _loss(self, logits: tf.Tensor, labels: tf.Tensor, support_rows: int) -> tf.Tensor:
        """Summed over rows and divided by the shot: the scale that the rates and penalties assume."""
        return cross_entropy(logits, labels) * (labels.shape[-1] * self.settings.way / support_rows)

    def _inner_step(
        self, weights: Weights, support: tf.Tensor, labels: tf.Tensor, key: tf.Tensor | None = None
    ) -> Weights:
        adapted = {index: weights[index] for index in self.rates}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(adapted)
            loss = self._loss(self.run(weights, support, key=key).logits, labels, labels.shape[0])
        for index, gradient in tape.gradient(loss, adapted).items():
            adapted[index] -= self.rates[index] * (
                tf.stop_gradient(gradient) if self.settings.first_order else gradient
            )
        return [adapted.get(index, weight) for index, weight in enumerate(weights)]

    def _penalty(self, weights: Weights) -> tf.Tensor:
        l1, l2 = self.settings.l1, self.settings.l2
        penalised = (weights[index] for index in self.rates)
        return tf.add_n([l1 * tf.reduce_sum(tf.abs(w)) + l2 * tf.reduce_sum(tf.square(w)) for w in penalised])

    def fine_tune(self, support: tf.Tensor, labels: tf.Tensor) -> Weights:
        return tf.while_loop(
            lambda step, _: step < (self.settings.test_inner_steps or self.settings.inner_steps),
            lambda step, weights: (step + 1, self.for_each_task(self._inner_step, weights, support, labels)),
            (0, [tf.broadcast_to(weight, [labels.shape[0], *weight.shape]) for weight in self.initial_weights()]),
        )[1]

    def measure(self, task: Episodes) -> dict[str, tf.Tensor]:
        """One task's outer loss, its terms, and the accuracy."""
        weights = initial = self.initial_weights()
        for step in range(self.settings.inner_steps):
            weights = self._inner_step(weights, task.support, task.support_labels, fork(task.key, f"inner {step}"))
        adapted = self.ready_for_queries(weights, task.support)
        logits = self.run_queries(adapted, task.query, fork(task.key, "query")).logits
        return self._metrics(logits, task, initial)

    def _metrics(self, logits: tf.Tensor, task: Episodes, initial: Weights) -> dict[str, tf.Tensor]:
        query_loss = self._loss(logits, task.query_labels, task.support_labels.shape[-1])
        penalty = self._penalty(initial)
        return {
            "loss/total": query_loss + penalty,
            "loss/query_ce": query_loss,
            "loss/penalty": penalty,
            "accuracy/query": accuracy(logits, task.query_labels),
        }

    def update_task(self, task: Episodes) -> Update:
        with tf.GradientTape() as tape:
            metrics = self.measure(task)
        return Update(tape.gradient(metrics["loss/total"], self.trainable_variables), metrics)


class MetaSgd(Maml):
    def _make_rate(self, variable: keras.Variable) -> keras.Variable:
        with keras.name_scope("rates"):
            start = keras.initializers.Constant(self.settings.inner_rate)
            return keras.Variable(start, variable.shape, variable.dtype, name=variable.path.replace("/", "."))

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return super().variables | self._rates_by_path()

    def _rates_by_path(self) -> dict[str, keras.Variable]:
        return {rate.path: rate for rate in self.rates.values() if isinstance(rate, keras.Variable)}

    def inspect(self, episodes: Episodes) -> Inspection:
        seen = super().inspect(episodes)
        rates = {path: tf.convert_to_tensor(rate) for path, rate in self._rates_by_path().items()}
        return seen._replace(histograms=seen.histograms | rates)
