"""R2-D2 (Bertinetto et al., 2019): train a backbone through a ridge regression on each support set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from metashot.configs.limits import within
from metashot.configs.presets import TWENTY_WAY, beside_aml
from metashot.configs.settings import EpisodicSettings
from metashot.heads.ridge import Ridge
from metashot.lazy import tf
from metashot.learners.base import EpisodicLearner
from metashot.learners.registry import register


@dataclass(frozen=True, kw_only=True)
class R2d2Settings(EpisodicSettings):
    method: ClassVar[str] = "r2d2"

    penalty: float = within(50.0, 1e-6)
    first_scale: float = within(10.0, 0)  # of the logits; it is learned
    batch_size: int = within(1, 1, 4096)
    learning_rate: float = within(5e-3, 0)
    decay_every: int = within(2_000, 1)


class R2d2(EpisodicLearner):
    """The authors also learn one number that is added to all logits, which no softmax sees."""

    settings_class = R2d2Settings

    def __init__(self, settings: R2d2Settings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        self.head, self._scale = Ridge(penalty=settings.penalty), self.add_weight("scale", settings.first_scale)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        return self._scale * super().predict(adapted, query)


_OMNIGLOT, _MINI = {"train_way": 60, "train_query": 5}, {"train_way": 16, "train_query": 10, "first_scale": 1e-4}
register(R2d2, **beside_aml("r2d2", {"batch_size": 1, "steps": 20_000}, _OMNIGLOT, _MINI, TWENTY_WAY | {"steps": 600}))
