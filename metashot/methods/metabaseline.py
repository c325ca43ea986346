"""Meta-Baseline (Chen et al., 2021): tune a pre-trained backbone through the cosine to each class mean."""

from __future__ import annotations

from metashot.configs.presets import TWENTY_WAY, beside_aml
from metashot.configs.settings import EpisodicSettings
from metashot.heads.base import dots, members_of, unit
from metashot.lazy import layers, tf
from metashot.learners.base import EpisodicLearner
from metashot.learners.registry import register


class MetaBaseline(EpisodicLearner):
    name = "metabaseline"

    def __init__(self, settings: EpisodicSettings, row_shape: tuple[int, ...]) -> None:
        super().__init__(settings, row_shape)
        self._temperature = self.add_weight("temperature", 10.0)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return unit(layers.class_means(support, members_of(labels, way, support)))

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self._temperature * dots(unit(query), adapted)


# Our decay is not scaled by the rate and the momentum, so 5e-6 is the authors' 5e-4. Omniglot starts from nothing.
_MINI = {"backbone": "trained://conv4_mini", "optimizer": "sgd", "weight_decay": 5e-6, "steps": 4_000}
register(MetaBaseline, **beside_aml("metabaseline", {"batch_size": 4}, mini=_MINI, cpu=TWENTY_WAY | {"steps": 600}))
