"""A model that has met its support set."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from metashot.classifier.fit.assessment import Assessment, Suspect, assess
from metashot.classifier.fit.estimate import Estimate, Judged, for_new_photos, like_the_support
from metashot.classifier.fit.heads import Fitter, HeadChoice, Logits, head_for
from metashot.classifier.fit.model import Model
from metashot.classifier.fit.reading import Photo, read_photos
from metashot.classifier.fit.rejection import (
    Familiarity,
    NamedFamiliarity,
    Rejection,
    for_another_day,
    held_out_familiarity,
    rejection_by_known,
    set_rejection,
)
from metashot.classifier.fit.score import SET_ASIDE, Score
from metashot.classifier.fit.support import Support, with_known
from metashot.classifier.photos.listings import UNKNOWN, UNSURE
from metashot.data.pixels.decoding import Picture
from metashot.models.ops.batching import pad_single_image
from metashot.utils.errors import DataError, UserError
from metashot.utils.flags import Flag


class Verdict(NamedTuple):
    photo: Photo
    probabilities: np.ndarray
    nearest: int  # support photo
    is_rejected: bool
    is_unsure: bool

    @property
    def label(self) -> int:
        """The likeliest class, even of a rejected photo."""
        return int(self.probabilities.argmax())

    @property
    def refusal(self) -> str | None:
        """Its label, if it gets no class."""
        return UNKNOWN if self.is_rejected else UNSURE if self.is_unsure else None

    @property
    def runner_up(self) -> int:
        return int(np.argsort(-self.probabilities, kind="stable")[1])

    @property
    def probability(self) -> float:
        return float(self.probabilities.max())


class Fitted:
    def __init__(
        self, model: Model, support: Support, assessment: Assessment | None = None, rejection: Rejection | None = None
    ) -> None:
        self.model, self.support, self.rejection = model, support, rejection
        self.assessment = assessment or assess(model.head, support.rows, support.labels, support.copies)
        self.min_probability = 0.0
        self._logits = model.head(support.rows, support.labels)
        # What a photo is compared by, to find its nearest. Raw pixels say little, so there it is the logits.
        traits = support.rows if model.embeds else self._logits(tf.constant(support.rows)).numpy()
        self._centre = traits.mean(0)
        self._directions = tf.math.l2_normalize(traits - self._centre, -1)

    def _check_rows(self) -> None:
        if not self.model.embeds:
            raise UserError(f"Rejecting needs fixed features, and this run adapts them. Give it as {Flag('backbone')}.")

    @cached_property
    def _familiarity(self) -> Fitter:
        names = self.model.name_vectors
        return Fitter(Familiarity() if names is None else NamedFamiliarity(), names=names)

    @cached_property
    def _cosines(self) -> Logits:
        self._check_rows()
        with tf.init_scope():
            return self._familiarity(self.support.rows, self.support.labels)

    @cached_property
    def _held_out_familiarity(self) -> dict[int, float]:
        self._check_rows()
        return held_out_familiarity(self._familiarity, self.support.rows, self.support.labels, self.support.copies)

    def _held_out(self) -> list[Judged]:
        """Returns the support photos of the assessment's score, as this classifier would set them aside."""
        judged = []
        for photo, confidence in zip(self.assessment.photos, self.assessment.confidences, strict=True):
            is_rejected = self.rejection and self._held_out_familiarity[photo] < self.rejection.threshold
            judged.append(Judged(confidence, has_class=not is_rejected and confidence >= self.min_probability))
        return judged

    @property
    def held_out_score(self) -> Score | None:
        if not (score := self.assessment.score):
            return None
        pairs = zip(score.predicted, self._held_out(), strict=True)
        return replace(score, predicted=[taken if photo.has_class else SET_ASIDE for taken, photo in pairs])

    def estimate(self, photos: Sequence[Judged]) -> Estimate | None:
        """Estimates the accuracy on these new photos; or with none, on photos like the support."""
        if not (score := self.held_out_score):
            return None
        if not photos:
            return like_the_support(score)
        return for_new_photos(photos, self._held_out(), len(self.support.classes), self.model.head.gain_spread)

    @property
    def suspects(self) -> list[Suspect]:
        """The photos that may be mislabelled, but for those that the user has confirmed."""
        return [suspect for suspect in self.assessment.suspects if suspect.photo not in self.support.confirmed]

    @property
    def repeats(self) -> list[tuple[int, int]]:
        """The near-copies that the user has not confirmed, each with its original."""
        return [pair for pair in self.assessment.copies if pair[0] not in self.support.confirmed]

    def _rejection_at(self, rate: float) -> Rejection:
        """Sets the threshold on the photos that are most like those to come."""
        support = self.support
        self._check_rows()
        if support.known_rows is not None:
            return rejection_by_known(self.familiarity(tf.constant(support.known_rows)).numpy(), rate)
        as_they_are = set_rejection(self._held_out_familiarity, support.labels, rate)
        if support.altered_rows is None:  # an export that has not kept them
            return as_they_are
        altered = held_out_familiarity(
            self._familiarity, support.rows, support.labels, support.copies, support.altered_rows
        )
        return for_another_day(as_they_are, self._held_out_familiarity, altered, support.labels)

    def knowing(self, pictures: Sequence[Picture]) -> "Fitted":
        """Returns the same classifier, whose next threshold these photos will set."""
        self._check_rows()
        other = copy(self)
        other.support = with_known(self.support, self.model, pictures)
        other.rejection = None
        return other

    def rejecting(self, rate: float) -> "Fitted":
        """Returns the same classifier, with a threshold for that rate; or with none, for 0."""
        support, rejection = self.support, self.rejection
        if rate and {UNKNOWN, -1} & set(support.classes):
            raise UserError(f"A class is named {UNKNOWN} or -1, which is also a rejected photo's label. Rename it.")
        if not rate:
            rejection = None
        elif not rejection or rate != rejection.rate:
            rejection = self._rejection_at(rate)
        other = copy(self)
        other.rejection = rejection
        vars(other).pop("_graph", None)
        return other

    def unsure_below(self, min_probability: float) -> "Fitted":
        """Returns the same classifier, which gives no class to a photo whose likeliest one has less than that."""
        if min_probability and {UNSURE, -2} & set(self.support.classes):
            raise UserError(
                f"A class is named {UNSURE} or -2, which is also the label below {Flag('min_probability')}. Rename it."
            )
        other = copy(self)
        other.min_probability = min_probability
        vars(other).pop("_graph", None)
        return other

    def familiarity(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(self._cosines(rows), -1)

    def classify(self, row: tf.Tensor) -> dict[str, tf.Tensor]:
        """Classifies one row, with a batch axis.

        The `label` is a class's number; the next two stand for unknown and unsure.
        """
        logits = self._logits(row)
        traits = (row if self.model.embeds else logits) - self._centre
        found = {
            "probabilities": tf.nn.softmax(self.assessment.sharpness * logits),
            "label": tf.argmax(logits, -1, tf.int32),
            "nearest": tf.argmax(tf.matmul(traits, self._directions, transpose_b=True), -1),
        }
        if self.min_probability:
            is_unsure = tf.reduce_max(found["probabilities"], -1) < self.min_probability
            found["label"] = tf.where(is_unsure, len(self.support.classes) + 1, found["label"])
        if self.rejection:
            found["familiarity"] = self.familiarity(row)
            is_rejected = found["familiarity"] < self.rejection.threshold
            found["label"] = tf.where(is_rejected, len(self.support.classes), found["label"])
        return found

    def judge(self, pictures: Sequence[Picture]) -> Iterator[Verdict | DataError]:
        """Yields a verdict for each picture, in order, as they are ready."""
        for photo in read_photos(self.model, pictures):
            yield photo if isinstance(photo, DataError) else self._verdict(photo)

    @cached_property
    def _graph(self) -> tf.types.experimental.PolymorphicFunction:
        return tf.function(self.classify, autograph=False)

    def _verdict(self, photo: Photo) -> Verdict:
        rows = photo.row[None] if self.model.embeds else pad_single_image(photo.row[None])
        found = {name: tensor.numpy()[0] for name, tensor in self._graph(tf.constant(rows)).items()}
        if not np.isfinite(found["probabilities"]).all():
            raise DataError(f"{self.model} gives NaN for {photo.name}. Use another model.")
        past_the_classes = int(found["label"]) - len(self.support.classes)
        return Verdict(
            photo, found["probabilities"], int(found["nearest"]), past_the_classes == 0, past_the_classes == 1
        )


def fit(model: Model, support: Support, method: str | None) -> Fitted:
    """Fits a classifier. With no `method`, the support's size chooses the head."""
    if model.backbone and model.naming:
        model = replace(model, naming=model.naming.of_classes(model.backbone, support.class_names))
    elif model.backbone and isinstance(model.source, HeadChoice) and not method:
        head = head_for(model.backbone.history.name, None, len(support.labels), len(support.classes))
        model = replace(model, source=head)
    model.head.check_inductive(support.rows, support.labels)
    return Fitted(model, support)
