"""α-TIM"""

from typing import ClassVar

import tensorflow as tf

from metashot.heads.tim import Tim
from metashot.presets.limits import within


class AlphaTim(Tim):
    name = "alpha_tim"
    tuning: ClassVar = {"alpha": (2.0, 3.0, 5.0, 7.0, 10.0)}

    alpha: float | None = within(None, 1.001, 100)  # none: 2 at one shot, 7 from five on, and 5 between
    support_weight: float = within(1.0, 0)
    query_weight: float = within(1.0, 0)

    def entropy_slope(self, chances: tf.Tensor, shot: float) -> tf.Tensor:
        alpha = self.alpha or (2 if shot == 1 else 7 if shot >= 5 else 5)
        return -alpha / (alpha - 1) * chances ** (alpha - 1)
