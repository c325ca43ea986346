"""Judges a network in pre-training by how well its features serve few-shot tasks."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from metashot.data.episodes import EpisodeSource
from metashot.data.labelled import LabelledSet
from metashot.data.pixels.decoding import to_pixels
from metashot.data.tasks import TaskShape
from metashot.heads.centroid import Centroid
from metashot.models.backbones.readout import Readout
from metashot.models.network import as_vectors
from metashot.presets.method_settings import PretrainSettings
from metashot.scoring.evaluator import VALIDATION_SEED, Evaluator
from metashot.utils.errors import DataError

_MOST_ROWS_A_CLASS = 100
_IMAGES_A_CALL = 64


class _Pool(NamedTuple):
    rows: LabelledSet
    shape: TaskShape  # the settings', made smaller if the rows cannot fill it


def _few_shot_pool(pool: LabelledSet, settings: PretrainSettings) -> _Pool:
    """Picks the rows to validate on."""
    wanted = np.where(pool.counts > settings.shot, np.minimum(pool.counts, _MOST_ROWS_A_CLASS), 0)
    usable = pool.subset(pool.spread(wanted))
    if len(usable.classes) < 2:
        raise DataError(
            f"{pool.source} has too few images to validate on: that takes two classes with more than "
            f"shot={settings.shot} images to spare. Add images, or lower shot."
        )
    query = min(settings.query, int(usable.counts.min()) - settings.shot)
    return _Pool(usable, TaskShape(min(settings.way, len(usable.classes)), settings.shot, query))


class FewShotValidation:
    """By the nearest centroid, on images framed as the backbone will get them."""

    def __init__(
        self, network: keras.Model, readout: Readout | None, pool: LabelledSet, settings: PretrainSettings
    ) -> None:
        self._represent = tf.function(lambda images: as_vectors(network(images)), autograph=False)
        self._readout, self._settings, self._width = readout, settings, network.output_shape[-1]
        self._images, self.shape = _few_shot_pool(pool, settings)
        # Each validation fills these rows anew, already centred, so that its tasks compile only once.
        rows = np.zeros((len(self._images.order), self._width), np.float32)
        self._features = replace(self._images, rows=rows, order=np.arange(len(rows)), quarter_turns=False)
        centroid = Centroid()
        centroid.base_mean = tf.zeros(())
        tasks = EpisodeSource([self._features], self.shape, VALIDATION_SEED, "val")
        self._evaluator = Evaluator(centroid, tasks, settings.validation_tasks)

    def _framed(self, rows: np.ndarray) -> np.ndarray:
        if not self._settings.crop_size:
            return rows
        wanted = self._settings.pixels._replace(channels=rows.shape[-1], inverted=False)
        return np.stack([to_pixels(Image.fromarray(row.squeeze()), wanted) for row in rows])

    def features(self, images: LabelledSet, stopped: Callable[[], bool]) -> np.ndarray:
        """Computes the network's own features [views,n,d]: of each image and, for a readout, of its mirror image."""
        features = np.zeros((2 if self._readout else 1, len(images.order), self._width), np.float32)
        for start in range(0, len(images.order), _IMAGES_A_CALL):
            if stopped():
                break
            numbers = images.order[start : start + _IMAGES_A_CALL]
            padded = self._framed(images.rows[np.resize(numbers, _IMAGES_A_CALL)])
            for of_view, view in zip(features, (padded, padded[:, :, ::-1]), strict=False):
                of_view[start : start + len(numbers)] = self._represent(view)[: len(numbers)]
        return features

    def accuracies(self, seen: np.ndarray, stopped: Callable[[], bool]) -> np.ndarray | None:
        """Scores each task. `seen` are `features` of the training classes, which give the readout its statistics."""
        features = self.features(self._images, stopped)
        if stopped():
            return None
        if self._readout:
            self._readout.adapt(*seen)
            self._features.rows[:] = self._readout(*features)
        else:
            self._features.rows[:] = features[0] - seen[0].mean(0)
        return np.fromiter(self._evaluator, float)
