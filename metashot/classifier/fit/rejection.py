"""When a photo shows none of the classes: its familiarity, the top whitened cosine, is below a threshold."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import bdtrc, betaincinv

from metashot.classifier.fit.assessment import hold_out
from metashot.classifier.fit.heads import Fitter
from metashot.heads.base import inner_products, l2_normalize
from metashot.heads.named import NamedHead
from metashot.heads.whitened import Whitened
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag

_CLASSES_TO_CENTRE_FULLY = 20
_MOST_FALL = 0.5  # of a threshold, in standard deviations of the held-out familiarities
_WEIGHT_OF_NAMES = 2  # chosen on validation photos


class Familiarity(Whitened):
    """The mean of a few classes is a poor centre: from it, a photo of anything else may point towards one of them."""

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        head = Whitened()
        head.base_mean = min(1, way / _CLASSES_TO_CENTRE_FULLY) * self.centre(support)
        return head.adapt(support, labels, way)


class NamedFamiliarity(NamedHead):
    """A photo that looks like none of a class's photos is still familiar if it fits the class's name."""

    def adapt_with_names(self, support: tf.Tensor, labels: tf.Tensor, names: tf.Tensor) -> Any:
        return Familiarity().adapt(support, labels, names.shape[1]), names

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        photos, names = adapted
        return Familiarity().predict(photos, query) + _WEIGHT_OF_NAMES * inner_products(l2_normalize(query), names)


class Rejection(NamedTuple):
    rate: float  # the share of the known classes' photos that the user is willing to lose
    threshold: float
    photos: int  # that set it
    basis: str = "support"  # which they were: `known` ones; or held-out ones of the `support`, perhaps `altered`

    @property
    def rank(self) -> int:
        """The rank of the photo that sets the threshold, from the least familiar."""
        return min(math.floor(self.rate * (self.photos + 1) + 0.5), self.photos)

    @property
    def expected(self) -> tuple[float, float, float]:
        """The share that it will lose, with a 95% interval. A new photo is as likely to have any rank as another."""
        low, high = betaincinv(self.rank, self.photos + 1 - self.rank, [0.025, 0.975])
        return self.rank / (self.photos + 1), float(low), float(high)

    def is_far_exceeded(self, rejected: int, photos: int) -> bool:
        """Says whether the rejected share is over twice the expected one, and too large for chance."""
        share = self.expected[0]
        return rejected > 2 * share * photos and bool(bdtrc(rejected - 1, photos, share) < 0.01)


def photos_needed(rate: float) -> int:
    """Counts the photos that a rate takes.

    With fewer, even the least familiar photo's threshold would lose more than twice the rate.
    """
    return math.ceil(0.5 / rate - 1)


def held_out_familiarity(
    head: Fitter, rows: np.ndarray, labels: np.ndarray, copies: Mapping[int, int], altered: np.ndarray | None = None
) -> dict[int, float]:
    """Measures each support photo's familiarity while it is held out; or that of its `altered` row."""
    photos, cosines, _ = hold_out(head, rows, labels, copies, altered)
    return dict(zip(photos.tolist(), cosines.max(1).tolist(), strict=True))


def set_rejection(familiarities: Mapping[int, float], labels: np.ndarray, rate: float) -> Rejection:
    """Sets a threshold that holds the rate both among all photos and when every class weighs the same.

    A large class's photos are the most familiar, so by their number alone they would raise it for the others.
    """
    rejection = Rejection(rate, 0.0, len(familiarities))
    if not rejection.rank:
        raise UserError(
            f"There are too few photos to set {Flag('reject', rate)}. It takes {max(2, photos_needed(rate)):,} that "
            "can be held out, which a class's only photo and a near-copy cannot, and the support has "
            f"{rejection.photos:,}. Add photos, or raise the rate."
        )
    photos = sorted(familiarities, key=familiarities.__getitem__)
    weights = 1 / np.bincount(labels[photos])[labels[photos]]
    allowed = rate * (weights.sum() + weights.max()) + 1e-9
    rank_by_classes = max(1, int(np.sum(np.cumsum(weights) - weights / 2 <= allowed)))
    return rejection._replace(threshold=familiarities[photos[min(rejection.rank, rank_by_classes) - 1]])


def for_another_day(
    rejection: Rejection, own: Mapping[int, float], altered: Mapping[int, float], labels: np.ndarray
) -> Rejection:
    """Lowers a threshold, by the familiarities of the held-out photos as they are and altered.

    Altered photos alone would set it too low: on validation photos, the mean of the two did best. A backbone that
    altering throws completely would still reject nothing, so the fall has a limit.
    """
    means = {photo: (own[photo] + altered[photo]) / 2 for photo in own}
    lowered = set_rejection(means, labels, rejection.rate).threshold
    least = rejection.threshold - _MOST_FALL * float(np.std(list(own.values())))
    return rejection._replace(threshold=max(lowered, least), basis="altered")


def rejection_by_known(familiarities: np.ndarray, rate: float) -> Rejection:
    """Sets the threshold on photos from where the classifier will work."""
    rejection = Rejection(rate, 0.0, len(familiarities), "known")
    if not rejection.rank:
        raise UserError(
            f"There are too few photos to set {Flag('reject', rate)}. It takes {photos_needed(rate):,} in "
            f"{Flag('known')} that are not in the support, and there are {rejection.photos:,}. Add photos, or raise "
            "the rate."
        )
    return rejection._replace(threshold=float(np.sort(familiarities)[rejection.rank - 1]))
