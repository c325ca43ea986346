"""Labels against the true classes: right, wrong, or set aside."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

SET_ASIDE = -1  # in the place of a class, for a photo that is unknown or unsure


class ClassScore(NamedTuple):
    label: int
    right: int
    photos: int
    set_aside: int
    taken_for: int | None  # the commonest wrong class

    @property
    def is_weak(self) -> bool:
        return self.right < self.photos


@dataclass(frozen=True)
class Score:
    """Predictions against known labels. Classes are numbers. A photo that is set aside is not right."""

    truth: list[int]
    predicted: list[int]
    cross_validated: bool = False

    @property
    def photos(self) -> int:
        return len(self.truth)

    @property
    def correct(self) -> int:
        return int(np.equal(self.truth, self.predicted).sum())

    @property
    def set_aside(self) -> int:
        return self.predicted.count(SET_ASIDE)

    @property
    def wrong(self) -> int:
        return self.photos - self.correct - self.set_aside

    @property
    def accuracy(self) -> float:
        return 100 * self.correct / self.photos

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's interval, at 95%, in percent. It stays wide when all of few photos are right.

        Cross-validated photos are judged by each other, so their mistakes go together: each class counts one fewer.
        """
        trials = self.photos - len(set(self.truth)) * self.cross_validated
        right, wrong = (trials * photos / self.photos for photos in (self.correct, self.photos - self.correct))
        low = betaincinv(right, wrong + 1, 0.025) if right else 0
        high = betaincinv(right + 1, wrong, 0.975) if wrong else 1
        return 100 * float(low), 100 * float(high)

    @property
    def counts(self) -> Counter[tuple[int, int]]:
        """The number of photos for each (true, predicted) pair of classes."""
        return Counter(zip(self.truth, self.predicted, strict=True))

    @property
    def confusions(self) -> list[tuple[int, int, int]]:
        """The mistakes as (true class, predicted class, photos), the commonest first."""
        return [(true, taken, n) for (true, taken), n in self.counts.most_common() if taken not in (true, SET_ASIDE)]

    @property
    def by_class(self) -> list[ClassScore]:
        """Each class's score, the worst first."""
        counts, taken_for = self.counts, {true: taken for true, taken, _ in reversed(self.confusions)}
        rows = [
            ClassScore(true, counts[true, true], photos, counts[true, SET_ASIDE], taken_for.get(true))
            for true, photos in sorted(Counter(self.truth).items())
        ]
        return sorted(rows, key=lambda row: row.right / row.photos)
