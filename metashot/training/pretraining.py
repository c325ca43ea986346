"""Supervised pre-training of a representation, judged by how well its features serve few-shot tasks."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from metashot.backbones.architectures import build_architecture
from metashot.data.augmentation import Augmentation
from metashot.data.episodes import EpisodeSource
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.supervised import ImageBatch, ImageBatches, held_out
from metashot.data.tasks import TaskShape
from metashot.heads.base import unit
from metashot.heads.centroid import Centroid
from metashot.models.aml import Affine
from metashot.models.backbones.convnet import over_replicas
from metashot.models.losses import accuracy, cross_entropy
from metashot.models.network import as_vectors
from metashot.models.noise import dropout, fork
from metashot.models.variables import named_variables
from metashot.presets.method_settings import PretrainSettings
from metashot.runs.checkpoint import PRETRAINING_OUTPUT
from metashot.training.board import Board
from metashot.training.devices import Devices
from metashot.training.evaluator import Evaluator
from metashot.training.job import VALIDATION_SEED, Job
from metashot.training.optimizer import Optimizer
from metashot.utils.errors import DataError
from metashot.utils.randomness import private_randomness
from metashot.utils.statistics import mean_and_ci95

_MOST_VALIDATION_ROWS_A_CLASS = 100
_IMAGES_A_CALL = 64


def _few_shot_pool(pool: LabelledSet, settings: PretrainSettings) -> tuple[LabelledSet, TaskShape]:
    """The rows to validate on, and the settings' task shape, made smaller if they cannot fill it."""
    wanted = np.where(pool.counts > settings.shot, np.minimum(pool.counts, _MOST_VALIDATION_ROWS_A_CLASS), 0)
    usable = pool.subset(pool.spread(wanted))
    if len(usable.classes) < 2:
        raise DataError(
            f"{pool.source} has too few images to validate on: that takes two classes with more than "
            f"shot={settings.shot} images to spare. Add images, or lower shot."
        )
    query = min(settings.query, int(usable.counts.min()) - settings.shot)
    return usable, TaskShape(min(settings.way, len(usable.classes)), settings.shot, query)


class Pretraining(Job):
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
        augmentation = Augmentation(shift, settings.flip, settings.crop_area, settings.jitter)
        self._batches = ImageBatches(train.subset(~is_held_out), settings.batch_size, settings.seed, augmentation)

        with devices.replicating(), private_randomness(settings.seed):
            self.model = build_architecture(settings.architecture, settings.filters, dataset.row_shape)
            self.head = Affine(len(train.classes), name=PRETRAINING_OUTPUT)
            self.head.build(self.model.output_shape)
            self.trainable = [*self.model.trainable_variables, *self.head.trainable_variables]
            weights = named_variables(self.model, "model") | named_variables(self.head, "head")
            self._optimizer = Optimizer(weights, settings)
        self.state = {"weights": weights, "optimizer": self._optimizer.variables}
        self.step = tf.function(lambda batch: devices.run(self._step, devices.split(batch)), autograph=False)
        self._represent = tf.function(lambda images: as_vectors(self.model(images)), autograph=False)

        self._few_shot_images, shape = _few_shot_pool(dataset.splits.get("val", self._held_out), settings)
        self.validation_remark = f" ({shape.way}-way {shape.shot}-shot"
        self.validation_remark += ")" if "val" in dataset.splits else ", on held-out images of the training classes)"
        # Each validation fills these rows anew, already centred, so that its tasks compile only once.
        rows = np.zeros((len(self._few_shot_images.order), self.model.output_shape[-1]), np.float32)
        self._few_shot_features = replace(
            self._few_shot_images, rows=rows, order=np.arange(len(rows)), quarter_turns=False
        )
        tasks = EpisodeSource([self._few_shot_features], shape, VALIDATION_SEED, "val")
        centroid = Centroid()
        centroid.base_mean = tf.zeros(())
        self._validator = Evaluator(centroid, tasks, settings.validation_tasks)

    def batches(self, first: int) -> tf.data.Dataset:
        return self._batches(self.settings.steps, first, self.devices.worker, self.devices.workers)

    def take_step(self, batch: ImageBatch) -> Mapping[str, tf.Tensor]:
        return self.step(batch)

    def _logits(self, features: tf.Tensor) -> tf.Tensor:
        """The cosine is the one that the centroid will take, with the batch's mean for that of the training classes."""
        if not self.settings.cosine_scale:
            return self.head(features)
        mean, _ = over_replicas(tf.nn.moments(features, [0]))
        classes = tf.math.l2_normalize(self.head.kernel.value, 0)
        return self.settings.cosine_scale * unit(features - mean) @ classes + self.head.bias

    def _step(self, batch: ImageBatch) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            features = as_vectors(self.model(batch.images, training=True))
            logits = self._logits(dropout(features, self.settings.dropout, fork(batch.key, PRETRAINING_OUTPUT)))
            loss = cross_entropy(logits, batch.labels)
            kernels = [variable.value for variable in self.trainable if variable.name == "kernel"]
            penalty = 2 * self.settings.l2 * tf.add_n(list(map(tf.nn.l2_loss, kernels)))  # l2_loss halves its sum
            total = loss + penalty + sum(self.model.losses)
        metrics = {
            "loss/total": total,
            "loss/cross_entropy": loss,
            "loss/penalty": penalty,
            "accuracy/train": accuracy(logits, batch.labels),
        }
        gradients, metrics = self.devices.mean((tape.gradient(total, self.trainable), metrics))
        return {
            **metrics,
            "optimizer/gradient_norm": tf.linalg.global_norm(gradients),
            "optimizer/learning_rate": self._optimizer.apply(gradients),
        }

    def _features(self, images: LabelledSet, stopped: Callable[[], bool]) -> np.ndarray:
        features = np.zeros((len(images.order), self.model.output_shape[-1]), np.float32)
        for start in range(0, len(features), _IMAGES_A_CALL):
            if stopped():
                break
            numbers = images.order[start : start + _IMAGES_A_CALL]
            padded = images.rows[np.resize(numbers, _IMAGES_A_CALL)]
            features[start : start + len(numbers)] = self._represent(padded)[: len(numbers)]
        return features

    def validate(self, board: Board, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        seen = self._features(self._held_out, stopped)
        few_shot = self._features(self._few_shot_images, stopped)
        if stopped():
            return None
        top1 = float(accuracy(self._logits(tf.constant(seen)), self._held_out_labels.astype(np.int32)))
        board.scalars(step, {"accuracy/held_out_top1": top1})
        self._few_shot_features.rows[:] = few_shot - seen.mean(0)
        mean, ci95 = mean_and_ci95(np.fromiter(self._validator, float))
        return {"accuracy": mean, "ci95": ci95, "held_out_top1": top1}
