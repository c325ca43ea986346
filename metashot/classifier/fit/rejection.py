"""When a photo shows none of the classes: its familiarity, the top whitened cosine, is below a threshold."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import betaincinv

from metashot.classifier.fit.assessment import hold_out
from metashot.classifier.fit.heads import Fitter
from metashot.heads.whitened import Whitened
from metashot.utils.errors import UserError

_CLASSES_TO_CENTRE_FULLY = 20


class Familiarity(Whitened):
    """The mean of a few classes is a poor centre: from it, a photo of anything else may point towards one of them."""

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        head = Whitened()
        head.base_mean = min(1, way / _CLASSES_TO_CENTRE_FULLY) * self.centre(support)
        return head.adapt(support, labels, way)


class Rejection(NamedTuple):
    rate: float  # the share of the known classes' photos that the user is willing to lose
    threshold: float
    photos: int  # that were held out to set it

    @property
    def rank(self) -> int:
        """Of the held-out photo that sets the threshold, from the least familiar."""
        return min(math.floor(self.rate * (self.photos + 1) + 0.5), self.photos)

    @property
    def expected(self) -> tuple[float, float, float]:
        """The share that it will lose, with a 95% interval. A new photo is as likely to have any rank as another."""
        low, high = betaincinv(self.rank, self.photos + 1 - self.rank, [0.025, 0.975])
        return self.rank / (self.photos + 1), float(low), float(high)


def photos_needed(rate: float) -> int:
    """With fewer, even the least familiar photo's threshold would lose more than twice the rate."""
    return math.ceil(0.5 / rate - 1)


def set_rejection(rows: np.ndarray, labels: np.ndarray, copies: Mapping[int, int], rate: float) -> Rejection:
    familiarities = np.sort(hold_out(Fitter(Familiarity()), rows, labels, copies).logits.max(1))
    rejection = Rejection(rate, 0.0, len(familiarities))
    if not rejection.rank:
        raise UserError(
            f"There are too few photos to set --reject={rate:g}. It takes {max(2, photos_needed(rate)):,} that can be "
            f"held out, which a class's only photo cannot, and the support has {rejection.photos:,}. "
            "Add photos, or raise the rate."
        )
    return rejection._replace(threshold=float(familiarities[rejection.rank - 1]))
