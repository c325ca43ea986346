"""LEO (Rusu et al., 2019): its loss and presets. `models/leo.py` has its two inner loops."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from metashot.configs.feature_settings import FEATURE_TASKS, ON_A_CPU, FeatureSettings
from metashot.configs.limits import within
from metashot.configs.presets import PRESETS
from metashot.configs.settings import AdamSettings
from metashot.data.episodes import Episodes
from metashot.heads.base import members_of
from metashot.lazy import noise, tf
from metashot.learners.base import EpisodicLearner, accuracy, cross_entropy
from metashot.learners.registry import register


@dataclass(frozen=True, kw_only=True)
class LeoSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "leo"

    steps: int = within(100_000, 1)
    batch_size: int = within(12, 1, 4096)
    decay_factor: float = within(1.0, 0, 1)
    weight_decay: float = within(0.0, 0, 1)

    latents: int = within(64, 1, 4096)
    latent_steps: int = within(5, 0, 50)
    weight_steps: int = within(5, 0, 50)
    dropout: float = within(0.3, 0, 0.99)
    kl: float = within(0.0, 0)
    encoder_penalty: float = within(0.0, 0)
    l2: float = within(0.0, 0)
    orthogonality: float = within(0.0, 0)


class LeoLearner(EpisodicLearner):
    settings_class = LeoSettings

    def __init__(self, settings: LeoSettings, row_shape: tuple[int, ...]) -> None:
        from metashot.models.leo import Leo

        self.settings = settings
        self.model = Leo(settings.latents, settings.dropout, settings.latent_steps, settings.weight_steps, name="leo")
        self.model.build((None, None, *row_shape))

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        return self.model.solve(support, members_of(labels, way, support)).classifier

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return self.model.classify(adapted, query)

    def _in_training(self, episodes: Episodes, way: int) -> tuple[tf.Tensor, Any]:
        solved = self.model.solve(
            episodes.support, members_of(episodes.support_labels, way, episodes.support), episodes.key
        )
        return self.model.classify(solved.classifier, episodes.query, noise.fork(episodes.key, "query")), solved

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self._in_training(episodes, way)[0]

    def _orthogonality(self) -> tf.Tensor:
        rows = tf.math.l2_normalize(self.model.decoder.kernels[0].value, -1)
        cosines = tf.matmul(rows, rows, transpose_b=True)
        return tf.reduce_mean(tf.square(cosines - tf.eye(self.settings.latents, dtype=rows.dtype)))

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        settings = self.settings
        logits, solved = self._in_training(episodes, settings.way)
        kernels = [variable.value for variable in self.trainable_variables if variable.ndim == 2]
        weighted = {
            "loss/query_ce": (1, cross_entropy(logits, episodes.query_labels)),
            "loss/kl": (settings.kl, solved.kl),
            "loss/encoder_penalty": (settings.encoder_penalty, solved.code_movement),
            "loss/l2": (settings.l2, tf.add_n(list(map(tf.nn.l2_loss, kernels)))),
            "loss/orthogonality": (settings.orthogonality, self._orthogonality()),
        }
        return {**self.losses(weighted), "accuracy/query": accuracy(logits, episodes.query_labels)}


_TUNED = ("learning_rate", "l2", "orthogonality", "dropout", "kl", "encoder_penalty")
_VALUES: dict[str, tuple[Any, ...]] = {
    "mini_1shot": (2.739071e-4, 3.623413e-10, 0.188103, 0.307651, 0.756143, 5.756821e-6),
    "mini_5shot": (4.102361e-4, 8.540338e-9, 1.523998e-3, 0.300299, 0.466387, 2.661608e-7),
    "tiered_1shot": (8.659053e-4, 4.148858e-10, 5.451078e-3, 0.475126, 2.034189e-3, 8.302962e-5),
    "tiered_5shot": (6.110314e-4, 1.690399e-10, 2.481216e-2, 0.415158, 1.622811, 2.672450e-5),
}
for _column, _task in FEATURE_TASKS.items():
    _leo = LeoSettings(**_task, **dict(zip(_TUNED, _VALUES[_column], strict=True)))
    _generator = replace(_leo, latent_steps=0, weight_steps=0)
    register(LeoLearner, **{f"leo_{_column}": _leo, f"leo_generator_{_column}": _generator})
register(LeoLearner, leo_mini_1shot_cpu=replace(PRESETS["leo_mini_1shot"], **ON_A_CPU))
