"""The centroid and logistic heads as runs, whose steps try one setting after another on validation."""

import copy
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.data.labelled import LabelledSet
from metashot.heads.centroid import Centroid
from metashot.heads.logistic import Logistic
from metashot.methods.episodic import Search
from metashot.presets.method_settings import CentroidSettings, LogisticSettings


class CentroidRun(Search):
    name = "centroid"
    settings_class = CentroidSettings
    gives_probabilities = False

    def __init__(self, settings: CentroidSettings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        self.head = self._make_head()
        self.head.base_mean = self._mean = self.add_weight("mean", np.zeros(row_shape), trainable=False)

    def _make_head(self) -> Any:
        return Centroid()

    def calibrate(self, train: LabelledSet) -> None:
        self._mean.assign(train.mean_row())


class LogisticRun(CentroidRun):
    name = "logistic"
    settings_class = LogisticSettings

    def _make_head(self) -> Any:
        self._exponent = self.add_weight("penalty_exponent", 0.0, trainable=False)
        return Logistic(centring="base", intercept=False)

    def try_candidate(self, number: tf.Tensor) -> None:
        self._exponent.assign(-self.settings.learning_rate * tf.cast(number, self._exponent.dtype))

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        head: Any = copy.copy(self.head)
        head.penalty = self.settings.first_penalty * 10 ** tf.convert_to_tensor(self._exponent)
        return head.adapt(support, labels, way)
