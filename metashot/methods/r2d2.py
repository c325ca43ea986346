"""R2-D2: "Meta-learning with differentiable closed-form solvers" (Bertinetto et al., 2019).

It trains a backbone through a ridge regression on each support set.
"""

from typing import Any

import tensorflow as tf

from metashot.heads.ridge import Ridge
from metashot.methods.episodic import EpisodicLearner
from metashot.presets.method_settings import R2d2Settings


class R2d2(EpisodicLearner):
    """The authors also learn one number that is added to all logits, which no softmax sees."""

    name = "r2d2"
    settings_class = R2d2Settings

    def __init__(self, settings: R2d2Settings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        self.head, self._scale = Ridge(penalty=settings.penalty), self.add_weight("scale", settings.first_scale)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self._scale * super().predict(adapted, query)
