"""The centroid and logistic heads as runs, whose steps try one setting after another on validation."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from metashot.configs.feature_settings import FEATURE_TASKS, FeatureSettings
from metashot.configs.limits import within
from metashot.data.labelled import LabelledSet
from metashot.heads.centroid import Centroid
from metashot.heads.logistic import Logistic
from metashot.lazy import tf
from metashot.learners.base import Search
from metashot.learners.registry import register


@dataclass(frozen=True, kw_only=True)
class CentroidSettings(FeatureSettings):
    method: ClassVar[str] = "centroid"
    is_baseline: ClassVar[bool] = True

    steps: int = within(1, 1)
    batch_size: int = within(1, 1, 4096)


@dataclass(frozen=True, kw_only=True)
class LogisticSettings(CentroidSettings):
    """Step n tries the penalty first_penalty / 10^(n · learning_rate), so the best checkpoint has the best penalty."""

    method: ClassVar[str] = "logistic"

    steps: int = within(8, 1, 100)
    learning_rate: float = within(0.5, 0, 2)
    first_penalty: float = within(100.0, 1e-6)
    validate_every: int = within(1, 1)
    log_every: int = within(1, 1)


class CentroidRun(Search):
    settings_class = CentroidSettings

    def __init__(self, settings: CentroidSettings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        self.head = self._make_head()
        self.head.base_mean = self._mean = self.add_weight("mean", np.zeros(row_shape), trainable=False)

    def _make_head(self) -> Any:
        return Centroid()

    def calibrate(self, train: LabelledSet) -> None:
        self._mean.assign(train.mean_row())


class LogisticRun(CentroidRun):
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


for _column, _task in FEATURE_TASKS.items():
    register(CentroidRun, **{f"centroid_{_column}": CentroidSettings(**_task)})
    register(LogisticRun, **{f"logistic_{_column}": LogisticSettings(**_task)})
