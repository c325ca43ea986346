"""What the one loop needs of whatever it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from metashot.training.board import Board

# The same for every run, and `evaluate.py`'s default, so that runs are validated on the same tasks.
VALIDATION_SEED = 0


class Job(ABC):
    accuracy_tag: ClassVar[str]  # the metric that the progress line shows
    memory_settings: ClassVar[str]  # what to lower when memory runs out

    model: keras.Model
    state: Mapping[str, Mapping[str, Any]]  # all that a checkpoint stores: variables by group and name
    selects_best = True  # otherwise its last checkpoint counts
    validation_remark = ""

    @abstractmethod
    def batches(self, first: int) -> tf.data.Dataset:
        """One for each step from `first` on."""

    @abstractmethod
    def take_step(self, batch: Any) -> Mapping[str, tf.Tensor]:
        """Returns scalars by their TensorBoard tags, `loss/total` among them."""

    @abstractmethod
    def validate(self, board: Board, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        """`accuracy`, `ci95` and any further percentages; or None if it was stopped on the way."""
