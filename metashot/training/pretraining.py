"""Supervised pre-training of a representation."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metashot.backbones.architectures import build_architecture
from metashot.data.labelled import Dataset
from metashot.data.supervised import ImageBatch, ImageBatches, held_out
from metashot.execution import gpu_memory
from metashot.execution.devices import Devices
from metashot.heads.base import l2_normalize
from metashot.models.aml import Dense
from metashot.models.augmentation import Augmentation, quarter_turned
from metashot.models.backbones.convnet import over_replicas
from metashot.models.backbones.readout import Readout
from metashot.models.losses import accuracy, cross_entropy
from metashot.models.network import as_vectors
from metashot.models.noise import dropout, fork
from metashot.models.ops.purpose import Purpose, tuned_for
from metashot.models.variables import named_variables
from metashot.presets.method_settings import PretrainSettings
from metashot.runs.checkpoint import PRETRAINING_OUTPUT, Run
from metashot.training.board import Board
from metashot.training.job import TrainingJob
from metashot.training.pretraining_validation import FewShotValidation
from metashot.training.warm_start import warm_start_pretraining
from metashot.updates.optimizer import Optimizer
from metashot.utils.console import say
from metashot.utils.errors import DataError, UserError
from metashot.utils.flags import Change
from metashot.utils.randomness import private_randomness
from metashot.utils.statistics import mean_and_ci95


def _at_size(model: keras.Model, side: int) -> keras.Model:
    """Builds a model with the same layers and weights, for images of another size."""
    images = keras.Input((side, side, model.input_shape[-1]), dtype="uint8")
    with suppress(ValueError):
        resized = keras.models.clone_model(model, images, clone_function=lambda layer: layer)
        if resized.output_shape == model.output_shape:
            return resized
    raise UserError("first_crop_size needs a network that takes any size and averages its last map, such as resnet8.")


class Pretraining(TrainingJob):
    accuracy_tag = "accuracy/train"

    def __init__(self, settings: PretrainSettings, dataset: Dataset, devices: Devices | None = None) -> None:
        self.devices = devices = devices or Devices()
        devices.share(settings.batch_size)
        self.settings, train = settings, dataset.split("train")
        is_held_out = held_out(train)
        if len(train.classes) < 2 or not is_held_out.any():
            raise DataError(f"{train.source} is too small. Pre-training takes two classes of at least four images.")
        self._held_out, self._held_out_labels = train.subset(is_held_out), train.labels[is_held_out]
        shift = 0 if settings.crop_area else settings.image_size // 10
        augment = Augmentation(shift, settings.flip, settings.crop_area, settings.jitter, settings.crop_size)
        pool = train.subset(~is_held_out)
        self._batches = ImageBatches(
            pool, settings.batch_size, settings.seed, settings.most_a_class, settings.jpeg_quality
        )
        side = settings.crop_size or pool.rows.shape[1]

        with devices.replicating(), private_randomness(settings.seed):
            self.model = build_architecture(settings.architecture, settings.filters, (side, side, pool.rows.shape[-1]))
            self.head = Dense(len(train.classes), name=PRETRAINING_OUTPUT)
            self.head.build((self.model.output_shape[-1],))
            readout = Readout(name="readout") if settings.readout else None
            weights = named_variables(self.model, "model") | named_variables(self.head, "head")
            if readout:
                readout.build(self.model.output_shape, self.model.output_shape)
                weights |= named_variables(readout, "readout")
            of_turns = {}  # apart from the weights, so that a run with this loss can start from one without
            if settings.turn_loss:
                self._turn_head = Dense(4, name="turns")
                self._turn_head.build((self.model.output_shape[-1],))
                of_turns = named_variables(self._turn_head, "turns")
            self.trainable = [variable for variable in (weights | of_turns).values() if variable.trainable]
            self._optimizer = Optimizer(weights | of_turns, settings)
        self.state = {"weights": weights, "turns": of_turns, "optimizer": self._optimizer.variables}
        self.step = self._traced_step(self.model, augment)
        if side := settings.first_crop_size:
            self._early_step = self._traced_step(_at_size(self.model, side), replace(augment, crop_size=side))

        self._validation = FewShotValidation(self.model, readout, dataset.splits.get("val", self._held_out), settings)
        self.validation_remark = f" ({self._validation.shape.way}-way {settings.shot}-shot"
        self.validation_remark += ")" if "val" in dataset.splits else ", on held-out images of the training classes)"

    def start_from_another_run(self, run: Run) -> list[dict[str, Any]]:
        return warm_start_pretraining(run, self.state["weights"]) if self.settings.start_from else []

    def batches(self, first: int) -> tf.data.Dataset:
        return self._batches(self.settings.steps, first, self.devices.worker, self.devices.workers)

    def take_step(self, batch: ImageBatch) -> Mapping[str, tf.Tensor]:
        early_steps = self.settings.first_crop_steps
        is_early = early_steps and self._optimizer.variables["step"].numpy() < early_steps  # reading waits for a GPU
        return self._early_step(batch) if is_early else self.step(batch)

    def steps(self, first: int) -> Iterator[list[dict[str, float]]]:
        if self.devices.kind == "gpu":  # batch norm ties a batch together, so it cannot go through in groups
            self._say_the_memory_needed(next(iter(self.batches(first))))
        yield from super().steps(first)

    def _say_the_memory_needed(self, batch: ImageBatch) -> None:
        on_this_worker = gpu_memory.peak_bytes(self.step.get_concrete_function(batch).graph)
        needed = on_this_worker * self.devices.workers / self.devices.count / gpu_memory.GIB
        free = gpu_memory.free_bytes() / gpu_memory.GIB
        advice = (
            f" Several GPUs share the batch, and {Change('precision', 'bfloat16')} needs half." if needed > free else ""
        )
        say(f"A step needs about {needed:.1f} GiB on each GPU, and {free:.1f} are free.{advice}")

    def _logits(self, features: tf.Tensor) -> tf.Tensor:
        """Classifies features.

        The cosine is the one that the centroid will take, with the batch's mean for that of the training classes.
        """
        if not self.settings.cosine_scale:
            return self.head(features)
        mean, _ = over_replicas(tf.nn.moments(features, [0]))
        classes = tf.math.l2_normalize(self.head.kernel.value, 0)
        return self.settings.cosine_scale * l2_normalize(features - mean) @ classes + self.head.bias

    def _traced_step(self, model: keras.Model, augment: Augmentation) -> Any:
        step = partial(self._step, model, augment)
        return tf.function(lambda batch: self.devices.run(step, self.devices.split(batch)), autograph=False)

    def _step(self, model: keras.Model, augment: Augmentation, batch: ImageBatch) -> dict[str, tf.Tensor]:
        images = augment(batch.images[:, None], batch.key)[:, 0]
        if self.settings.turn_loss:  # after any mirroring, which would swap left and right turns
            images, turns = quarter_turned(images, batch.key)
        with tf.GradientTape() as tape, tuned_for(Purpose.TRAINING):
            features = as_vectors(model(images, training=True))
            features = dropout(features, self.settings.dropout, fork(batch.key, PRETRAINING_OUTPUT))
            logits = self._logits(features)
            loss = cross_entropy(logits, batch.labels)
            kernels = [variable.value for variable in self.trainable if variable.name == "kernel"]
            penalty = 2 * self.settings.l2 * tf.add_n(list(map(tf.nn.l2_loss, kernels)))  # l2_loss halves its sum
            metrics = {"loss/cross_entropy": loss, "loss/penalty": penalty}
            total = loss + penalty + sum(model.losses)
            if self.settings.turn_loss:
                metrics["loss/turns"] = cross_entropy(self._turn_head(features), turns)
                total += self.settings.turn_loss * metrics["loss/turns"]
        metrics |= {"loss/total": total, "accuracy/train": accuracy(logits, batch.labels)}
        gradients, metrics = self.devices.mean((tape.gradient(total, self.trainable), metrics))
        return {
            **metrics,
            "optimizer/gradient_norm": tf.linalg.global_norm(gradients),
            "optimizer/learning_rate": self._optimizer.apply(gradients),
        }

    def validate(self, board: Board | None, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        seen = self._validation.features(self._held_out, stopped)
        accuracies = self._validation.accuracies(seen, stopped)
        if accuracies is None:
            return None
        top1 = float(accuracy(self._logits(tf.constant(seen[0])), self._held_out_labels.astype(np.int32)))
        if board:
            board.scalars(step, {"accuracy/held_out_top1": top1})
        mean, ci95 = mean_and_ci95(accuracies)
        return {"accuracy": mean, "ci95": ci95, "held_out_top1": top1}
