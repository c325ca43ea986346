"""A model that has met its support set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metashot.classifier.assessment import Assessment, assess
from metashot.classifier.duplicates import find_copies
from metashot.classifier.model import Model
from metashot.classifier.photos import read_photos
from metashot.data.errors import DataError, some_of
from metashot.data.images.decoding import Picture


@dataclass(frozen=True, eq=False)
class Support:
    classes: list[Any]  # text, or a program's own numbers
    labels: np.ndarray  # each photo's place in `classes`
    names: list[str]
    rows: np.ndarray
    thumbnails: list[bytes]

    @cached_property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes]


class Verdict(NamedTuple):
    name: str
    thumbnail: bytes
    probabilities: np.ndarray
    nearest: int  # support photo

    @property
    def label(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def probability(self) -> float:
        return float(self.probabilities.max())


def read_support(model: Model, pictures: Sequence[Picture], classes: list[Any], labels: np.ndarray) -> Support:
    model.check_support(len(classes), len(pictures))
    rows, thumbnails, unreadable = [], [], []
    for photo in read_photos(pictures, model.pixels):
        if isinstance(photo, DataError):
            unreadable.append(photo)
        elif not unreadable:
            rows.append(model.rows(tf.constant(photo.pixels[None]))[0].numpy())
            thumbnails.append(photo.thumbnail)
    if unreadable:
        raise DataError(f"Cannot read these support photos: {some_of(unreadable)}. Replace or remove them.")
    if not all(np.isfinite(row).all() for row in rows):
        raise DataError(f"{model.backbone} gives NaN or infinite features. Use another backbone.")
    return Support(classes, labels, [picture.name for picture in pictures], np.array(rows), thumbnails)


class Fitted:
    def __init__(self, model: Model, support: Support, assessment: Assessment | None = None) -> None:
        self.model, self.support = model, support
        self.assessment = assessment or assess(
            model.head, support.rows, support.labels, find_copies(support.thumbnails)
        )
        self._logits = model.head(support.rows, support.labels)
        # What a photo is compared by, to find its nearest. Raw pixels say little, so there it is the logits.
        traits = support.rows if model.embeds else self._logits(tf.constant(support.rows)).numpy()
        self._centre = traits.mean(0)
        self._directions = tf.math.l2_normalize(traits - self._centre, -1)
        one_row = tf.TensorSpec([1, *support.rows.shape[1:]], support.rows.dtype)
        self._judge = tf.function(self._judge_row, autograph=False).get_concrete_function(one_row)

    def _judge_row(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self._logits(rows)
        traits = (rows if self.model.embeds else logits)[0] - self._centre
        nearest = tf.argmax(tf.linalg.matvec(self._directions, traits))
        return tf.nn.softmax(self.assessment.sharpness * logits[0]), nearest

    def classify(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The probabilities [N] and the nearest support photo, of one photo in the model's pixel format.

        A photo goes through alone, so that not even rounding depends on the others.
        """
        return self._judge(self.model.rows(pixels[None]))

    def judge(self, pictures: Sequence[Picture]) -> Iterator[Verdict | DataError]:
        """One for each picture, in order, as they are ready."""
        for photo in read_photos(pictures, self.model.pixels):
            if isinstance(photo, DataError):
                yield photo
                continue
            probabilities, nearest = (tensor.numpy() for tensor in self.classify(tf.constant(photo.pixels)))
            if not np.isfinite(probabilities).all():
                raise DataError(f"{self.model} gives NaN for {photo.name}. Use another model.")
            yield Verdict(photo.name, photo.thumbnail, probabilities, int(nearest))
