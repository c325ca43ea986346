"""The contract between a method and the one loop and evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet


class Update(NamedTuple):
    """Each part is a mean over the tasks."""

    gradients: list[tf.Tensor]  # one for each of the learner's trainable variables
    metrics: dict[str, tf.Tensor]  # scalars, by their TensorBoard tags
    statistics: Any = ()  # for the learner's `track`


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

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.predict(self.adapt(episodes.support, episodes.support_labels, way), episodes.query)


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

    def for_each_task(self, function: Callable[..., Any], *batches: Any) -> Any:
        """Apply a function of one task along the first axis of its arguments, and stack the results."""
        if self.is_vectorized:
            of_one_task = tf.autograph.experimental.do_not_convert(lambda task: function(*task))
            return tf.vectorized_map(of_one_task, batches, fallback_to_while_loop=False)
        tasks = tf.nest.flatten(batches)[0].shape[0]
        if tasks > 1 and not tf.executing_eagerly():
            function = tf.function(function, autograph=False)  # traced once for all tasks
        results = [function(*tf.nest.map_structure(lambda x, task=task: x[task], batches)) for task in range(tasks)]
        return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)

    def mean_over_tasks(self, update_task: Callable[[Episodes], Update], episodes: Episodes) -> Update:
        return tf.nest.map_structure(lambda x: tf.reduce_mean(x, 0), self.for_each_task(update_task, episodes))

    def calibrate(self, train: LabelledSet) -> None:
        """Set any variables that are statistics of the training split, before the first step."""

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        """Whether each slice along the first axis counts as a tensor of its own when clipping."""
        return False

    @abstractmethod
    def update(self, episodes: Episodes) -> Update:
        """The direction to descend, in training mode. All randomness comes from `episodes.key`."""

    def track(self, statistics: Any) -> None:
        """Move any running statistics towards those of a whole batch's updates, once a step."""

    def inspect(self, episodes: Episodes) -> Inspection:
        raise NotImplementedError


class LossLearner(Learner):
    """A learner that descends one loss, which it computes for a batch of tasks at once."""

    @abstractmethod
    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """`loss/total`, `accuracy/query` and any other means over the tasks, in training mode."""

    @staticmethod
    def losses(weighted: Mapping[str, tuple[float, tf.Tensor]]) -> dict[str, tf.Tensor]:
        """From each term's weight and value. A term of weight 0 is left out, so that it is never computed."""
        used = {tag: pair for tag, pair in weighted.items() if pair[0]}
        total = sum(weight * term for weight, term in used.values())
        return {"loss/total": total, **{tag: term for tag, (_, term) in used.items()}}

    def update(self, episodes: Episodes) -> Update:
        with tf.GradientTape() as tape:
            metrics = self.measure(episodes)
        gradients = tape.gradient(metrics["loss/total"], self.trainable_variables)
        pairs = zip(gradients, self.trainable_variables, strict=True)
        return Update([tf.zeros_like(variable) if found is None else found for found, variable in pairs], metrics)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The mean over all rows. Labels broadcast against the logits' leading axes."""
    chosen = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits)
    return -tf.reduce_mean(tf.reduce_sum(chosen, -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """In percent, over all rows."""
    return 100 * tf.reduce_mean(tf.cast(tf.argmax(logits, -1, tf.int32) == labels, logits.dtype))
