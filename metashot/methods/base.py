"""The contract between a method and the one training loop."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.predictor import Predictor
from metashot.models.ops import batching
from metashot.models.training_mode import TrainingPass, training_mode
from metashot.models.variables import leaves, named_variables, numbered
from metashot.presets.settings import Settings

HELD = "held/"  # starts the name of a variable that a learner holds outside its `model`
MakeBackbone = Callable[[], keras.Model]


class Update(NamedTuple):
    """Each part is a mean over the tasks."""

    gradients: list[tf.Tensor]  # one for each of the learner's trainable variables
    metrics: dict[str, tf.Tensor]  # scalars, by their TensorBoard tags
    statistics: dict[str, tf.Tensor] = {}  # noqa: RUF012  (new running statistics, by their variables' names)


class Inspection(NamedTuple):
    """What TensorBoard shows of one validation task."""

    logits: tf.Tensor  # [1,Q,N]
    scalars: dict[str, tf.Tensor]
    histograms: dict[str, tf.Tensor]


class LearnedBackbone(NamedTuple):
    architecture: str | None  # None if it is the setting's
    network: keras.Model


class Learner(Predictor):
    """A predictor that can be meta-trained. As in a Keras model, the layers and weights that it holds are its own."""

    settings_class: ClassVar[type[Settings]]
    settings: Any
    model: Any = None  # a Keras model, where it has one
    fixed_way: ClassVar[bool] = False  # whether its model has one output for each class of a task
    gives_probabilities = True
    can_be_inspected = False
    descends = True  # otherwise its steps try candidates, and validation chooses among them

    @classmethod
    def create(cls, settings: Settings, row_shape: tuple[int, ...], backbone: MakeBackbone | None) -> "Learner":
        """Builds the learner.

        `backbone` makes the network that is to train with it, unless the rows are features already.
        """
        learner = cls(settings, row_shape)  # type: ignore[call-arg]
        learner.settings = settings
        return learner

    def _attributes(self) -> list[tuple[str, Any]]:
        held = {name: value for name, value in vars(self).items() if name not in ("model", "_adopted")}
        return [(path.removeprefix("."), thing) for path, thing in leaves(held, "")]

    @property
    def layers(self) -> list[keras.Layer]:
        """Its model, and any other layer that it holds as an attribute, also in a list or a dict."""
        held = [thing for _, thing in self._attributes() if isinstance(thing, keras.Layer)]
        return held if self.model is None else [self.model, *held]

    def _held_variables(self) -> list[tuple[str, keras.Variable]]:
        held = []
        for path, thing in self._attributes():
            if isinstance(thing, keras.Layer):
                held += [(HELD + name, variable) for name, variable in named_variables(thing, path).items()]
            elif isinstance(thing, keras.Variable):
                held.append((HELD + path, thing))
            elif isinstance(thing, tf.Variable):
                adopted = vars(self).setdefault("_adopted", {})
                if path not in adopted:  # the Keras variable shares its memory
                    adopted[path] = keras.Variable(thing, dtype=thing.dtype.name, trainable=thing.trainable)
                held.append((HELD + path, adopted[path]))
        return held

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """All that a checkpoint stores, by the names that it stores them under."""
        pairs = [] if self.model is None else list(named_variables(self.model, "model").items())
        pairs += [(variable.path, variable) for variable in self.other_variables()]
        first_names: dict[int, tuple[str, keras.Variable]] = {}
        for name, variable in (*pairs, *self._held_variables()):
            first_names.setdefault(id(variable), (name, variable))
        return numbered(list(first_names.values()))

    def other_variables(self) -> list[keras.Variable]:
        """Lists the variables that are no part of the model, and are stored under their own Keras paths."""
        return []

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return [variable for variable in self.variables.values() if variable.trainable]

    def training_mode(self, key: tf.Tensor | None) -> AbstractContextManager[TrainingPass]:
        """Gives its layers `training=True`, and their dropout from one task's `key`."""
        return training_mode(self.variables, key)

    @staticmethod
    def for_each_task(function: Callable[..., Any], *batches: Any) -> Any:
        return batching.for_each_task(function, *batches)

    def mean_over_tasks(self, update_task: Callable[[Episodes], Update], episodes: Episodes) -> Update:
        return tf.nest.map_structure(lambda x: tf.reduce_mean(x, 0), self.for_each_task(update_task, episodes))

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        """Takes a gradient for each trainable variable; zeros where the loss does not depend on it."""
        variables = self.trainable_variables
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        return [tf.zeros_like(variable) if found is None else tf.convert_to_tensor(found) for found, variable in pairs]

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        """Says whether each slice along the first axis counts as a tensor of its own when clipping."""
        return False

    def choose_form(self) -> None:
        """Decides, before training and outside any graph, whether a faster form of `update` is exact."""

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        """Returns the logits with any dropout and noise, which come from `episodes.key`."""
        return self.logits(episodes, way)

    def update(self, episodes: Episodes) -> Update:
        """Returns the direction to descend, in training mode. All randomness comes from `episodes.key`."""
        raise NotImplementedError

    def track(self, statistics: dict[str, tf.Tensor]) -> None:
        """Takes the running statistics of a whole batch's updates, once a step."""
        for name, value in statistics.items():
            self.variables[name].assign(value)

    def inspect(self, episodes: Episodes) -> Inspection:
        raise NotImplementedError

    def weights_from_pretraining(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Converts the `stored` weights of the pre-training run that `start_from` names into its own, by name."""
        raise ValueError("only a gradient learner on conv4 can start from a pre-trained conv4")

    def learned_backbone(self, images: Callable[[], np.ndarray]) -> LearnedBackbone | None:
        """Returns any network from pixels to features that it trains.

        One that keeps no batch statistics takes those of `images`.
        """
        return None
