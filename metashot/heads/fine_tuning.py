"""What the heads that fine-tune a backbone on each task share.

Images go through in chunks, once for their features and once more for the gradient, so that memory does not grow with
a task. That is exact, since batch norm keeps its running statistics and dropout is off.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.base import Head
from metashot.heads.predictor import Hints
from metashot.models.losses import cross_entropy, row_weights
from metashot.models.network import as_vectors
from metashot.models.ops.purpose import Purpose, tuned_for
from metashot.presets.limits import within

_PIXELS_A_CHUNK = 270_000
_ROWS_APART = 8  # the sizes of chunks, each of which takes a graph


def _padded(rows: tf.Tensor) -> tf.Tensor:
    return tf.pad(rows, [[0, -len(rows) % _ROWS_APART], *[[0, 0]] * (rows.ndim - 1)])


def _call(graph: Any, *arguments: tf.Tensor) -> Any:
    """Asking for each shape's graph spares TensorFlow's warning that it traces again."""
    return graph.get_concrete_function(*arguments)(*arguments)


def support_loss(logits: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    return cross_entropy(logits, tf.argmax(members, -1), row_weights(members))


class Tuner:
    """Takes steps of Adam on a network's weights, and puts them back."""

    def __init__(self, network: keras.Model) -> None:
        self._network = network
        self._weights = network.trainable_variables
        self._first = [tf.identity(weight.value) for weight in self._weights]
        self._optimizer = keras.optimizers.Adam(epsilon=1e-8)
        self._optimizer.build(self._weights)
        self._image_shape = tuple(network.input_shape[1:])
        self._chunk = _ROWS_APART * max(
            1, _PIXELS_A_CHUNK // (_ROWS_APART * self._image_shape[0] * self._image_shape[1])
        )
        self._forward = tf.function(tuned_for(Purpose.TESTING)(self._features), autograph=False)
        self._backward = tf.function(tuned_for(Purpose.TRAINING)(self._gradients), autograph=False)
        self._apply = tf.function(self._optimizer.apply, autograph=False)

    def _features(self, images: tf.Tensor) -> tf.Tensor:
        return as_vectors(self._network(images, training=False))

    def _gradients(self, images: tf.Tensor, slopes: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            features = self._features(images)
        return tape.gradient(features, [weight.value for weight in self._weights], slopes, unconnected_gradients="zero")

    def _chunks(self, count: int) -> Iterator[slice]:
        return (slice(first, first + self._chunk) for first in range(0, count, self._chunk))

    def start(self, rate: float) -> None:
        """Goes back to the first weights, with an optimiser that has taken no step."""
        for weight, first in zip(self._weights, self._first, strict=True):
            weight.assign(first)
        for state in self._optimizer.variables:
            state.assign(tf.zeros_like(state.value))
        self._optimizer.learning_rate = rate

    def features(self, images: tf.Tensor) -> tf.Tensor:
        parts = (images[chunk] for chunk in self._chunks(len(images)))
        return tf.concat([_call(self._forward, _padded(part))[: len(part)] for part in parts], 0)

    def step(
        self, loss_of: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor, others: Sequence[tf.Variable] = ()
    ) -> list[tf.Tensor]:
        """Descends a loss of the images' features. Returns its gradients for `others`, which it leaves alone."""
        features = self.features(images)
        with tf.GradientTape() as tape:
            tape.watch(features)
            loss = loss_of(features)
        slopes, *of_others = tape.gradient(loss, [features, *others])
        total = [tf.zeros_like(first) for first in self._first]
        for chunk in self._chunks(len(images)):
            total = list(map(tf.add, total, _call(self._backward, _padded(images[chunk]), _padded(slopes[chunk]))))
        self._apply(total)
        return of_others

    def seconds_an_image(self) -> float:
        """Times a step on blank images, after one that traces."""
        images = tf.zeros((self._chunk, *self._image_shape), tf.uint8)
        self.start(0.0)
        self.step(tf.reduce_sum, images)
        started = time.perf_counter()
        self.step(tf.reduce_sum, images)
        return (time.perf_counter() - started) / self._chunk


class FineTuning(Head):
    """A head that takes one task's images, and trains a backbone on them from the same weights each time."""

    trains_backbone = True
    hints = Hints(is_eager=True)
    tuner = None  # type: Tuner | None  # of the backbone, which scoring gives it

    rate: float = within(0.0, 0, 1)
    steps: int = within(1, 0, 10_000)

    def images_a_step(self, support: int, queries: int) -> int:
        raise NotImplementedError

    def solve(self, tuner: Tuner, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        """Returns the logits [Q,N] of one task, from its images and its support's one-hot labels [S,N]."""
        raise NotImplementedError

    def logits(self, episodes: Episodes, way: int) -> Any:
        tuner = self.tuner
        assert tuner
        logits = []
        for support, labels, query in zip(episodes.support, episodes.support_labels, episodes.query, strict=True):
            tuner.start(self.rate)
            logits.append(self.solve(tuner, support, tf.one_hot(labels, way), query))
        return tf.stack(logits)
