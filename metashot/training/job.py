"""What the one loop needs of whatever it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from metashot.execution.devices import Devices
from metashot.runs.checkpoint import Run
from metashot.training.board import Board


class TrainingJob(ABC):
    accuracy_tag: ClassVar[str]  # the metric that the progress line shows

    devices: Devices
    trainable: list[keras.Variable]
    state: Mapping[str, Mapping[str, Any]]  # all that a checkpoint stores: variables by group and name
    selects_best = True  # otherwise its last checkpoint counts
    validation_remark = ""

    def start_from_another_run(self, run: Run) -> list[dict[str, Any]]:
        """Takes the first weights from any run that the settings name. Returns the runs behind them, oldest first."""
        return []

    def take_less_memory(self) -> bool:
        """Makes later steps need less for the same result. Returns whether it could."""
        return False

    @abstractmethod
    def batches(self, first: int) -> tf.data.Dataset:
        """Streams this worker's part of the batch of each step from `first` on."""

    @abstractmethod
    def take_step(self, batch: Any) -> Mapping[str, tf.Tensor]:
        """Returns scalars by their TensorBoard tags, `loss/total` among them."""

    def steps(self, first: int) -> Iterator[list[dict[str, float]]]:
        """Takes the steps.

        Each item takes one step or several, and lists their metrics. None passes a step that logs or validates.
        """
        for batch in self.batches(first):
            yield [{tag: float(value) for tag, value in self.take_step(batch).items()}]

    @abstractmethod
    def validate(self, board: Board | None, step: int, stopped: Callable[[], bool]) -> dict[str, float] | None:
        """Returns `accuracy`, `ci95` and any further percentages; or None if it was stopped on the way."""
