"""The contract between a method and the one loop and evaluator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from metashot.configs.settings import EpisodicSettings, Settings
from metashot.data.episodes import Episodes
from metashot.data.labelled import LabelledSet
from metashot.lazy import batching, keras, tf
from metashot.utils.errors import UserError

if TYPE_CHECKING:
    from metashot.heads.base import Head


class Update(NamedTuple):
    """Each part is a mean over the tasks."""

    gradients: list[tf.Tensor]  # one for each of the learner's trainable variables
    metrics: dict[str, tf.Tensor]  # scalars, by their TensorBoard tags
    statistics: Any = ()  # for the learner's `track`


class Inspection(NamedTuple):
    """What TensorBoard shows of one validation task."""

    logits: tf.Tensor  # [1,Q,N]
    scalars: dict[str, tf.Tensor]
    histograms: dict[str, tf.Tensor]


class Predictor(ABC):
    """Classifies the queries of a batch of tasks. It never sees their labels, and changes no variable."""

    name: ClassVar[str]
    transductive: bool = False  # whether a query's logits depend on the other queries of its task
    gives_similarities: ClassVar[bool] = False  # whether a logit means something without those of the other classes
    # What the execution plan needs to know.
    jit_compile = True  # whether XLA can compile it
    convolves = False
    can_vectorize = True  # whether all tasks can go through single operations
    is_sequential = False  # whether each training task depends on the one before
    tests_in_groups = False  # whether testing passes over a task many times, so that it should stay in cache
    loops_over_tasks = False  # whether it is written for one task, so that each of a batch adds to its graph
    keeps_inner_steps = False  # whether it holds the activations of several steps at once

    @abstractmethod
    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        """Digest support sets: rows [B,S,…] with labels [B,S] below `way`."""

    @abstractmethod
    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        """Logits [B,Q,N] for rows [B,Q,…]."""

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self.predict(self.adapt(episodes.support, episodes.support_labels, way), episodes.query)

    def familiarity(self, logits: tf.Tensor) -> tf.Tensor:
        """Higher for a query that is likelier to be of one of the task's classes."""
        return tf.reduce_max(logits if self.gives_similarities else tf.nn.log_softmax(logits), -1)

    def calibrate(self, train: LabelledSet) -> None:  # noqa: B027
        """Take any statistics of the training classes, before the first task."""

    def numbers_a_task(self, way: int, shot: int, query: int) -> int:
        """In a task's largest tensor, if that is much larger than its rows."""
        return 0

    def shuffled(self, how: str) -> Predictor:
        raise UserError("--shuffle: this run generates no weights for each query. It takes an AWGIM run.")


class Learner(Predictor):
    """A predictor that can be meta-trained."""

    settings_class: ClassVar[type[Settings]]
    settings: Any
    model: keras.Model
    can_be_inspected = False

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """All that a checkpoint stores, by the names that it stores them under."""
        from metashot.models.network import by_name

        return by_name([*self.model.variables, *self.other_variables()])

    def other_variables(self) -> list[keras.Variable]:
        """Those that are no part of the model."""
        return []

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return [variable for variable in self.variables.values() if variable.trainable]

    @staticmethod
    def for_each_task(function: Callable[..., Any], *batches: Any) -> Any:
        return batching.for_each_task(function, *batches)

    def mean_over_tasks(self, update_task: Callable[[Episodes], Update], episodes: Episodes) -> Update:
        return tf.nest.map_structure(lambda x: tf.reduce_mean(x, 0), self.for_each_task(update_task, episodes))

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(tape.gradient(loss, self.trainable_variables), self.trainable_variables, strict=True)
        return [tf.zeros_like(variable) if found is None else tf.convert_to_tensor(found) for found, variable in pairs]

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        """Whether each slice along the first axis counts as a tensor of its own when clipping."""
        return False

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        """With any dropout and noise, which come from `episodes.key`."""
        return self.logits(episodes, way)

    def update(self, episodes: Episodes) -> Update:
        """The direction to descend, in training mode. All randomness comes from `episodes.key`."""
        raise NotImplementedError

    def track(self, statistics: Any) -> None:
        """Move any running statistics towards those of a whole batch's updates, once a step."""

    def inspect(self, episodes: Episodes) -> Inspection:
        raise NotImplementedError

    def learned_backbone(self, images: Callable[[], np.ndarray]) -> tuple[str | None, keras.Model] | None:
        """Any network from pixels to features that it trains, with its architecture if that is not the setting's.

        One that keeps no batch statistics takes those of `images`.
        """
        return None


class EpisodicLearner(Learner):
    """A differentiable head on features [B,n,d], trained on episodes together with any backbone.

    Name a `head`, or write `adapt` and `predict`. The loss is the queries' cross-entropy, unless `measure` says else.
    """

    settings_class: ClassVar[type[Settings]] = EpisodicSettings
    takes_maps: ClassVar[bool] = False  # whether a backbone's maps reach it whole, and not as their mean
    head: Head

    def __init__(self, settings: Any, row_shape: tuple[int, ...]) -> None:
        self.settings, self.model = settings, keras.Model(name=settings.method)
        self.model.built = True

    def add_weight(self, name: str, start: Any, trainable: bool = True) -> keras.Variable:
        """A variable that the checkpoint keeps, with its first value."""
        initializer = keras.initializers.Constant(start)
        return self.model.add_weight(shape=np.shape(start), initializer=initializer, trainable=trainable, name=name)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self.head.adapt(support, labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self.head.predict(adapted, query)

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """`loss/total`, `accuracy/query` and any other means over the tasks, in training mode."""
        logits, labels = self.training_logits(episodes, self.settings.training_shape[0]), episodes.query_labels
        return {"loss/total": cross_entropy(logits, labels), "accuracy/query": accuracy(logits, labels)}

    @staticmethod
    def losses(weighted: Mapping[str, tuple[float, tf.Tensor]]) -> dict[str, tf.Tensor]:
        """From each term's weight and value. A term of weight 0 is left out, so that it is never computed."""
        used = {tag: pair for tag, pair in weighted.items() if pair[0]}
        total = sum(weight * term for weight, term in used.values())
        return {"loss/total": total, **{tag: term for tag, (_, term) in used.items()}}

    def update(self, episodes: Episodes) -> Update:
        with tf.GradientTape() as tape:
            metrics = self.measure(episodes)
        return Update(self.gradients(tape, metrics["loss/total"]), metrics)


class Search(EpisodicLearner):
    """A run that descends no gradient. Each step moves to the next candidate, and validation chooses among them."""

    def try_candidate(self, number: tf.Tensor) -> None:
        """Counted from 1."""


LossLearner = EpisodicLearner  # its name in version 0.1


def check_inductive(predictor: Predictor, flag: str) -> None:
    if predictor.transductive:
        raise UserError(f"{flag}: this method has no inductive mode. Its queries always see each other.")


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The mean over all rows. Labels broadcast against the logits' leading axes."""
    chosen = tf.one_hot(labels, logits.shape[-1], dtype=logits.dtype) * tf.nn.log_softmax(logits)
    return -tf.reduce_mean(tf.reduce_sum(chosen, -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """In percent, over all rows."""
    return 100 * tf.reduce_mean(tf.cast(tf.argmax(logits, -1, tf.int32) == labels, logits.dtype))
