"""α-TIM, of "Realistic Evaluation of Transductive Few-Shot Learning" (Veilleux et al., 2021).

It is TIM with Tsallis's entropy in the place of Shannon's, which tolerates classes with uneven numbers of queries.
"""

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

    def entropy(self, probabilities: tf.Tensor, shot: float) -> tf.Tensor:
        alpha = self.alpha or (2 if shot == 1 else 7 if shot >= 5 else 5)
        return (1 - tf.reduce_sum(probabilities**alpha, -1)) / (alpha - 1)
