"""Keras's `compile`, `fit` and `evaluate` for a model that holds a learner."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.execution.devices import one_device
from metashot.methods.base import Learner, Update
from metashot.models.losses import accuracy, cross_entropy
from metashot.models.ops.products import precision
from metashot.updates.keras_optimizer import PresetOptimizer
from metashot.updates.step import MeanUpdate
from metashot.utils.errors import UserError

_PRESET = "preset"
_ENDLESS = 2**40  # batches


def _is_endless(batches: Any) -> bool:
    if not isinstance(batches, tf.data.Dataset):
        return False
    count = int(batches.cardinality())
    return count == tf.data.INFINITE_CARDINALITY or count > _ENDLESS


def _as_logs(metrics: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Renames TensorBoard's tags as Keras would have them. Its accuracies are shares, and not percentages."""
    logs = {}
    for tag, value in metrics.items():
        kind, _, term = tag.rpartition("/")
        name = {"loss/total": "loss", "accuracy/query": "accuracy"}.get(tag) or "_".join(filter(None, (term, kind)))
        logs[name] = value / 100 if kind == "accuracy" else value
    return logs


class _State:
    """Holds what Keras would otherwise track, and save."""

    def __init__(self) -> None:
        self.means: dict[str, keras.metrics.Mean] = {}
        self.updates: dict[tuple[int, ...], MeanUpdate] = {}
        self.trainable: list[int] = []


class Fittable(keras.Model):
    """Trains on the batches of `metashot.episodes`, by its method's own loss and the update of `train.py`."""

    learner: Learner

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._fitting = _State()

    @abstractmethod
    def rows_of(self, half: tf.Tensor) -> tf.Tensor:
        """Turns the support or the queries of a batch into the rows that the learner takes."""

    def _note_what_trains(self) -> None:
        self._fitting.trainable = list(map(id, self.learner.trainable_variables))

    def _check_can_descend(self) -> None:
        learner = self.learner
        method = learner.settings.method
        if not learner.descends:
            raise UserError(f"{method} follows no gradient: validation chooses its settings. Use metashot.train.")
        if learner.hints.is_sequential:
            raise UserError(
                f"{method} follows no loss's gradient: it moves towards each task's weights. Use metashot.train."
            )
        if not learner.trainable_variables:
            raise UserError(f"{method} has no weights to train here. Give it a backbone that is not frozen.")
        if learner.can_be_inspected and list(map(id, learner.trainable_variables)) != self._fitting.trainable:
            raise UserError(
                "A gradient learner knows its weights by their order, so no layer can be frozen once it is built. "
                "Use the setting freeze_backbone, or override `adapts`."
            )
        if self.distribute_strategy.num_replicas_in_sync > 1:
            raise UserError("fit works on one device. metashot.train uses several.")

    def compile(self, optimizer: Any = _PRESET, loss: Any = None, metrics: Any = None, **options: Any) -> None:
        """Takes any optimiser of Keras. By default it is the preset's, with its schedule, clipping and decay."""
        if loss is not None or set(metrics or ()) - {"accuracy", "acc"}:
            raise UserError(
                "The loss and the metrics are the method's own, so leave them out. To change them, override "
                "`measure` in an episodic learner, or `metrics` in a gradient learner."
            )
        self._check_can_descend()
        self.learner.choose_form()
        self._fitting.updates.clear()
        # The update compiles its own parts, as far as that pays on the device at hand.
        super().compile(
            PresetOptimizer(self.learner) if optimizer == _PRESET else optimizer, **options | {"jit_compile": False}
        )
        if optimizer == _PRESET:
            self._compile_config.config["optimizer"] = _PRESET

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self._fitting.means.values())

    def _running_means(self, logs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        means = self._fitting.means
        for name, value in logs.items():
            if name not in means:
                with tf.init_scope():
                    means[name] = keras.metrics.Mean(name)
            means[name].update_state(value)
        return {name: means[name].result() for name in logs}

    def _episodes(self, batch: Any) -> Episodes:
        if not all(hasattr(batch, part) for part in Episodes._fields):
            raise UserError("This model trains on whole tasks. Give it the batches of metashot.episodes(…).")
        support = self.rows_of(batch.support)
        return Episodes(support, batch.support_labels, self.rows_of(batch.query), batch.query_labels, batch.key)

    def _way_of(self, batch: Any, wanted: int | None) -> int:
        way = batch.classes.shape[1] if hasattr(batch, "classes") else self.learner.settings.way
        if wanted and way != wanted:
            raise UserError(
                f"These tasks have {way} classes, and this model takes {wanted}. Give episodes way={wanted}, "
                f"or build the model with settings={{'way': {way}}}."
            )
        return way

    def _mean_update(self, episodes: Episodes, way: int) -> MeanUpdate:
        """Plans for batches of this shape, once."""
        tasks, support_rows = episodes.support_labels.shape
        shape = (tasks, math.ceil(support_rows / way), math.ceil(episodes.query_labels.shape[1] / way))
        if shape not in self._fitting.updates:
            settings = replace(self.learner.settings, batch_size=tasks, shot=shape[1], train_query=shape[2])
            with tf.init_scope():
                row_shape = tuple(episodes.support.shape[2:])
                self._fitting.updates[shape] = MeanUpdate(self.learner, settings, row_shape, one_device("auto"))
        return self._fitting.updates[shape]

    def update(self, batch: Any) -> Update:
        """Computes a batch's `gradients`, one for each of `trainable_variables`, and its `metrics`.

        This is for a loop of your own. It moves batch norm's running statistics, and no other weight.
        """
        self._check_can_descend()
        episodes = self._episodes(batch)
        way = self._way_of(batch, self.learner.settings.training_shape.way)
        with precision(self.learner.settings.precision):
            update = self._mean_update(episodes, way).mean_update(episodes)
        self.learner.track(update.statistics)
        by_variable = dict(zip(map(id, self.learner.trainable_variables), update.gradients, strict=True))
        gradients = [by_variable[id(variable)] for variable in self.trainable_variables]
        return Update(gradients, _as_logs(update.metrics))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        update = self.update(data)
        self.optimizer.apply(update.gradients, self.trainable_variables)
        return self._running_means(update.metrics)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        episodes = self._episodes(data)
        way = self._way_of(data, self.learner.settings.way if self.learner.fixed_way else None)
        labels = episodes.query_labels
        plan = self._mean_update(episodes, way).validation_plan
        with precision(self.learner.settings.precision):
            classify = plan.compile(lambda blind: self.learner.logits(blind, way))
            logits = classify(episodes._replace(query_labels=tf.zeros_like(labels)))
        return self._running_means({"loss": cross_entropy(logits, labels), "accuracy": accuracy(logits, labels) / 100})

    def _fixed_tasks(self, batches: Any, steps: int | None) -> Any:
        """Cuts endless batches, so that each validation has the same tasks."""
        if not _is_endless(batches) or not hasattr(batches.element_spec, "support"):
            return batches
        tasks_a_batch = batches.element_spec.support.shape[0]
        return batches.take(steps or math.ceil(self.learner.settings.validation_tasks / tasks_a_batch))

    def fit(self, x: Any = None, *arguments: Any, **options: Any) -> keras.callbacks.History:
        """Trains as Keras does. By default an epoch has `validate_every` steps, and a validation `validation_tasks`."""
        if _is_endless(x) and not options.get("steps_per_epoch"):
            options["steps_per_epoch"] = self.learner.settings.validate_every
        if _is_endless(options.get("validation_data")):
            steps = options.pop("validation_steps", None)
            options["validation_data"] = self._fixed_tasks(options["validation_data"], steps)
        if isinstance(x, tf.data.Dataset):
            options.setdefault("shuffle", False)  # tasks are drawn at random already
        with precision(self.learner.settings.precision):
            return super().fit(x, *arguments, **options)

    def evaluate(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        if _is_endless(x):
            x = self._fixed_tasks(x, options.pop("steps", None))
        as_dict = options.pop("return_dict", False)
        with precision(self.learner.settings.precision):
            logs = super().evaluate(x, *arguments, return_dict=True, **options)
        return logs if as_dict else [logs["loss"], logs["accuracy"]]

    def _get_metrics_result_or_logs(self, logs: Any) -> Any:
        return logs  # Keras would add the terms of training, as zeros, to a validation's
