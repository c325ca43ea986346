"""The contract between a method and the one loop and evaluator."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet


class Update(NamedTuple):
    """Both parts are means over the tasks."""

    gradients: list[tf.Tensor]  # one for each of the learner's trainable variables
    metrics: dict[str, tf.Tensor]  # scalars, by their TensorBoard tags


class Inspection(NamedTuple):
    """What TensorBoard shows of a few validation tasks."""

    logits: tf.Tensor  # [B,Q,N]
    scalars: dict[str, tf.Tensor]
    histograms: dict[str, tf.Tensor]


class Predictor(ABC):
    """Classifies the queries of a batch of tasks. It never sees their labels, and changes no variable."""

    transductive: bool  # whether a query's logits depend on the other queries of its task
    tasks_per_prediction = 32
    jit_compile = True  # whether XLA compiles its steps whole

    @abstractmethod
    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        """Digest support sets: rows [B,S,…] with labels [B,S] below `way`."""

    @abstractmethod
    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        """Logits [B,Q,N] for rows [B,Q,…]."""


class Learner(Predictor):
    """A predictor that can be meta-trained."""

    model: keras.Model
    tasks_per_cpu_group = 4  # calls of `update` take this many, whose tensors should stay in cache
    groups_at_once = 2  # calls of `update` that may overlap, so that one fills the gaps of another
    is_sequential = False  # whether each task depends on the one before
    is_vectorized = False
    can_be_inspected = False

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """All that a checkpoint stores, by the names that it stores them under."""
        return {variable.path: variable for variable in self.model.variables}

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return [variable for variable in self.variables.values() if variable.trainable]

    def vectorize(self, tasks: int) -> None:
        """From now on, treat a batch's tasks in single operations under XLA, as a GPU needs. `tasks` fit in memory."""
        self.is_vectorized, self.jit_compile = True, True
        self.tasks_per_prediction = max(self.tasks_per_prediction, tasks)

    def calibrate(self, train: LabelledSet) -> None:
        """Set any variables that are statistics of the training split, before the first step."""

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        """Whether each slice along the first axis counts as a tensor of its own when clipping."""
        return False

    @abstractmethod
    def update(self, episodes: Episodes) -> Update:
        """The direction to descend, in training mode. All randomness comes from `episodes.key`."""

    def inspect(self, episodes: Episodes) -> Inspection:
        raise NotImplementedError


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The mean over all rows. Labels broadcast against the logits' leading axes."""
    chosen = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits)
    return -tf.reduce_mean(tf.reduce_sum(chosen, -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """In percent, over all rows."""
    return 100 * tf.reduce_mean(tf.cast(tf.argmax(logits, -1, tf.int32) == labels, logits.dtype))
