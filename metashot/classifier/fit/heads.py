"""What turns a labelled support set into a function from rows to logits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.backbones.public import DEFAULT, PREFIX
from metashot.heads.base import Head
from metashot.heads.catalogue import head_named
from metashot.heads.conditioning import conditioning_for
from metashot.heads.named import with_names
from metashot.heads.predictor import Predictor, false_claim
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.reuse import users_code

Logits = Callable[[tf.Tensor], tf.Tensor]  # rows [n,…] to [n,N]
# Every class weighs the same, and one penalty suits all backbones.
LOGISTIC = {"penalty": 0.1, "centring": "classes", "intercept": False, "balanced": True}
NAMED = "named_centroid"  # the head of `use_names`
_TO_WHITEN = 50  # photos beyond each class's first, from which it pays to learn how a class's photos differ


@dataclass(frozen=True)
class HeadChoice:
    """One of `metashot.heads`, with what scales its logits before any are calibrated."""

    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    gain: float = 1.0  # at one shot
    gain_decay: float = 0.0  # a head that grows surer by itself with more shots needs less, by this power
    gain_spread: float = 0.5

    def head(self) -> Head:
        head = head_named(self.method)(**self.settings)
        if head.trains_backbone:
            raise UserError(f"{Flag('method')}: {self.method} is for `evaluate` only. Name a head on fixed features.")
        if head.transductive or head.needs_training_classes:
            needs = "all the queries together" if head.transductive else "the training classes of a data set"
            raise UserError(
                f"{Flag('method')}: {self.method} needs {needs}, and a photo is labelled alone. Name another head."
            )
        return head


def head_for(backbone: str, method: str | None, photos: int = 0, classes: int = 0) -> HeadChoice:
    """Chooses a head and its gain.

    The gains were chosen on validation tasks. The weaker the network, the less the same margin proves.
    """
    method, is_public = (
        method or ("whitened" if photos - classes >= _TO_WHITEN else "logistic"),
        backbone.startswith(PREFIX),
    )
    if method == "logistic":
        return HeadChoice(method, LOGISTIC, 6.1 if backbone == DEFAULT else 5.5 if is_public else 1.8, 0.28)
    if method in (NAMED, "tip_adapter"):  # their logits have a scale of their own
        return HeadChoice(method)
    if method == "whitened" and is_public:
        return HeadChoice(method, gain=13, gain_decay=-0.25)
    settings = {"balanced": True} if getattr(head_named(method), "balanced", False) else {}  # an export must state it
    return HeadChoice(method, settings, gain=10, gain_spread=3)  # the held-out photos decide nearly alone


@dataclass(frozen=True)
class Fitter:
    """A head or a learner, which must be inductive. Every class has at least one row."""

    predictor: Predictor
    gain: float = 1.0
    gain_decay: float = 0.0
    gain_spread: float = 0.5  # of its logarithm's normal prior, which decides while there are few photos
    names: np.ndarray | None = None  # [classes,d], for a head that takes them

    @cached_property
    def _adapt(self) -> Any:
        """A head's solver is a loop of small steps, which a graph runs much faster."""
        if not isinstance(self.predictor, Head):
            return self.predictor.adapt
        graph = tf.function(self.predictor.adapt, autograph=False)
        # Each size of a fold needs a graph of its own. Asking for it spares TensorFlow's warning about that.
        return lambda *arguments: graph.get_concrete_function(*arguments)(*arguments)

    def __call__(self, rows: np.ndarray, labels: np.ndarray) -> Logits:
        way, predictor = int(labels.max()) + 1, self.predictor
        conditioning = None
        support = rows
        if self.names is not None:
            support = with_names(rows, self.names[labels])
        elif isinstance(predictor, Head) and (conditioning := conditioning_for(rows, predictor.needs_non_negative)):
            support = conditioning(rows)
        adapted = self._adapt(tf.constant(support[None]), tf.constant(labels[None], tf.int32), way)
        gain = self.gain * (len(labels) / way) ** -self.gain_decay

        def logits(queries: tf.Tensor) -> tf.Tensor:
            queries = tf.convert_to_tensor(queries)
            queries = conditioning(queries, tf.maximum) if conditioning else queries
            return gain * predictor.predict(adapted, queries[None])[0]

        return logits

    def check_inductive(self, rows: np.ndarray, labels: np.ndarray) -> None:
        """Tries a user's own head or learner on a few rows, since held-out photos are classified together."""
        if not users_code([type(getattr(self.predictor, "predictor", self.predictor))]):
            return
        logits = self(rows, labels)
        first, second = (logits(rows[[0, *others]]).numpy()[0] for others in ([-1, -1, -1], [0, 0, 1]))
        first, second = first - first.mean(), second - second.mean()
        if np.abs(first - second).max() > 1e-3 * np.abs(first).mean():
            raise false_claim(type(self.predictor).__name__)
