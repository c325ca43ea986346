"""What heads and learners share: all that is needed to score one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from metashot.data.episodes import EpisodeBatch, Episodes
from metashot.data.labelled import LabelledSet
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag

PADDING = -1  # the label of a row that only fills a task up


@dataclass(frozen=True)
class Hints:
    """What the execution plan needs to know of a predictor's work. They change its speed, and no result."""

    convolves: bool = False
    can_vectorize: bool = True  # whether all tasks can go through single operations
    is_sequential: bool = False  # whether each training task depends on the one before
    tests_in_groups: bool = False  # whether testing passes over a task many times, so that it should stay in cache
    loops_over_tasks: bool = False  # whether it is written for one task, so that each of a batch adds to its graph
    keeps_inner_steps: bool = False  # whether it holds the activations of several steps at once
    is_eager: bool = False  # whether it takes one task at a time, outside any graph
    worth_compiling: int = 100  # the number of test tasks from which XLA saves a CPU more time than it takes


class Explanation(NamedTuple):
    """Inner values that `evaluate --report` draws, with a row for each query."""

    title: str
    meaning: str
    values: tf.Tensor  # [B,Q,columns], none of them negative
    columns: str | None = None  # what they are; None for the support's rows


class Predictor(ABC):
    """Classifies the queries of a batch of tasks. It never sees their labels, and changes no variable."""

    name: ClassVar[str]
    transductive: bool = False  # whether a query's logits depend on the other queries of its task
    gives_similarities: ClassVar[bool] = False  # whether a logit means something without those of the other classes
    gives_probabilities = False  # whether it was trained so that the softmax of its logits is its confidence
    needs_sorted_queries = False  # only for an analysis that uses their classes on purpose
    jit_compile = True  # whether XLA can compile it
    # Whether a task may end in rows labelled `PADDING`, and in classes with no row, at no change to its other logits.
    takes_padding: ClassVar[bool] = False
    hints = Hints()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.takes_padding = vars(cls).get("takes_padding", False)  # a subclass's own code need not know of it

    @abstractmethod
    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        """Returns all that `predict` needs to know of the support sets: rows [B,S,…] with labels [B,S] below `way`."""

    @abstractmethod
    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        """Returns the logits [B,Q,N] of the queries [B,Q,…]."""

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.predict(self.adapt(episodes.support, episodes.support_labels, way), episodes.query)

    def support_of(self, batch: EpisodeBatch) -> np.ndarray:
        """Returns the support rows of a batch of arrays, with whatever else it is to know of them."""
        return batch.support

    def familiarity(self, logits: tf.Tensor) -> tf.Tensor:
        """Scores each query [B,Q]: higher if it is likelier to be of one of the task's classes."""
        return tf.reduce_max(logits if self.gives_similarities else tf.nn.log_softmax(logits), -1)

    def calibrate(self, train: LabelledSet) -> None:  # noqa: B027
        """Takes any statistics of the training classes, before the first task."""

    def largest_tensor_size(self, way: int, shot: int, query: int) -> int:
        """Returns the size of a task's largest tensor, if that is much larger than its rows."""
        return 0

    def split_encoder(self) -> "tuple[Callable[[tf.Tensor], tf.Tensor], Predictor] | None":
        """Returns the network from images [n,…] to features, and the predictor on those, where no task changes them."""
        return None

    def explain(self, support: tf.Tensor, labels: tf.Tensor, query: tf.Tensor, way: int) -> list[Explanation]:
        """Returns what is worth seeing of how it classifies these queries."""
        return []

    def shuffled(self, how: str) -> "Predictor":
        """Returns the same predictor, but each query gets the classifier that was made for another."""
        raise UserError(f"{Flag('shuffle')}: this run generates no weights for each query. It takes an AWGIM run.")


def check_inductive(predictor: Predictor, flag: Flag | str) -> None:
    if predictor.transductive:
        raise UserError(f"{flag}: this method has no inductive mode. Its queries always see each other.")


def false_claim(name: str) -> UserError:
    return UserError(
        f"{name} says that it is inductive, but a query's logits changed when other queries were replaced. "
        "Set `transductive = True` in its class, or classify each query alone."
    )
