"""AWGIM (Guo and Cheung, 2020): attention generates classifier weights for each query. `models/awgim.py` has them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from metashot.configs.feature_settings import FEATURE_TASKS, ON_A_CPU, FeatureSettings
from metashot.configs.limits import check_choice, one_of, within
from metashot.configs.settings import AdamSettings
from metashot.data.episodes import Episodes
from metashot.lazy import keras, noise, tf
from metashot.learners.base import EpisodicLearner, Predictor, accuracy, cross_entropy
from metashot.learners.registry import register
from metashot.utils.errors import UserError

if TYPE_CHECKING:
    from metashot.models.awgim import Context

_SHUFFLED_AXES = {"between_classes": 1, "in_class": 2}  # of the queries, seen as [B,N,L]


@dataclass(frozen=True, kw_only=True)
class AwgimSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "awgim"

    encoding: str = one_of("attention", "support_only", "mlp")
    normalize: bool = True
    hidden: int = within(128, 1, 4096)
    heads: int = within(4, 1, 4096)
    dropout: float = within(0.3, 0, 0.99)
    lambda1: float = within(1.0, 0)  # support cross-entropy
    lambda2: float = within(0.001, 0)  # support reconstruction
    lambda3: float = within(0.001, 0)  # query reconstruction

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise UserError(f"hidden={self.hidden} does not divide among heads={self.heads}. Make it a multiple.")

    @property
    def is_transductive(self) -> bool:
        return self.encoding == "attention" and not self.inductive


def _reconstruction_error(rebuilt: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.reduce_sum(tf.square(rebuilt - tf.stop_gradient(target)), -1))


class AwgimLearner(EpisodicLearner):
    settings_class = AwgimSettings

    def __init__(self, settings: AwgimSettings, row_shape: tuple[int, ...]) -> None:
        from metashot.models.awgim import Awgim

        self.settings = settings
        self.transductive = settings.is_transductive
        self.model = Awgim(
            row_shape[0], settings.hidden, settings.heads, settings.dropout, settings.encoding, name="awgim"
        )
        self.model.build((None, None, *row_shape))

    def numbers_a_task(self, way: int, shot: int, query: int) -> int:
        """A mean and a scale of the weights, for each pair of a query and a support row."""
        return (way * query if self.model.sees_queries else 1) * way * shot * 2 * self.model.features

    def stacks_tensors(self, variable: keras.Variable) -> bool:
        return variable.ndim == 3  # one kernel for each attention head

    def features(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(rows, -1) if self.settings.normalize else rows

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Context:
        return self.model.encode_support(self.features(support), tf.one_hot(labels, way))

    def predict(self, adapted: Context, query: tf.Tensor) -> tf.Tensor:
        query = self.features(query)
        return self.model.classify(adapted, self.model.encode_queries(adapted, query, self.settings.inductive), query)

    def _generated(self, episodes: Episodes, way: int) -> Any:
        support, query = self.features(episodes.support), self.features(episodes.query)
        members = tf.one_hot(episodes.support_labels, way)
        return self.model(support, members, query, inductive=self.settings.inductive, key=episodes.key)

    def training_logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        return self._generated(episodes, way).query_logits

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        """Eq. 13, its four terms, and the accuracies."""
        settings, outputs = self.settings, self._generated(episodes, self.settings.way)
        support_labels = episodes.support_labels[:, None]
        support_error = _reconstruction_error(outputs.rebuilt_support_codes, outputs.support_codes)
        weighted = {
            "loss/query_ce": (1, cross_entropy(outputs.query_logits, episodes.query_labels)),
            "loss/support_ce": (settings.lambda1, cross_entropy(outputs.support_logits, support_labels)),
            "loss/support_reconstruction": (settings.lambda2, support_error),
        }
        if outputs.query_codes is not None:
            query_error = _reconstruction_error(outputs.rebuilt_query_codes, outputs.query_codes)
            weighted["loss/query_reconstruction"] = settings.lambda3, query_error
        return {
            **self.losses(weighted),
            "accuracy/query": accuracy(outputs.query_logits, episodes.query_labels),
            "accuracy/support": accuracy(outputs.support_logits, support_labels),
        }

    def shuffled(self, how: str) -> Predictor:
        check_choice("--shuffle", how, _SHUFFLED_AXES)
        return Shuffled(self, _SHUFFLED_AXES[how]) if self.model.sees_queries else super().shuffled(how)


class Shuffled(Predictor):
    """Table 3's shuffles: each query is classified with the weights that were generated for another.

    An analysis, and no classifier: it uses the fact that an episode's queries are sorted by class.
    """

    transductive = True

    def __init__(self, learner: AwgimLearner, axis: int) -> None:
        self._learner, self._axis = learner, axis

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> Any:
        return self._learner.adapt(support, labels, way)

    def predict(self, adapted: Any, query: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError("A shuffle needs the whole episode.")

    def logits(self, episodes: Episodes, way: int) -> tf.Tensor:
        """A query's weights depend on it through its code alone, so the codes are what is shuffled."""
        learner = self._learner
        context, query = self.adapt(episodes.support, episodes.support_labels, way), learner.features(episodes.query)
        codes = learner.model.encode_queries(context, query, learner.settings.inductive)
        by_class = tf.reshape(codes, [codes.shape[0], way, -1, codes.shape[-1]])
        bits = noise.random_bits(
            noise.fork(episodes.key, "shuffle"), tf.TensorShape([codes.shape[0], by_class.shape[self._axis]])
        )
        shuffled = tf.gather(by_class, tf.argsort(tf.cast(bits, tf.int64)), axis=self._axis, batch_dims=1)
        return learner.model.classify(context, tf.reshape(shuffled, codes.shape), query)


_NO_IM = {"lambda1": 0.0, "lambda2": 0.0, "lambda3": 0.0}
# Table 3
_ROWS: dict[str, dict[str, Any]] = {
    "awgim": {},
    "awgim_support_only": {"encoding": "support_only", **_NO_IM},
    "awgim_support_im": {"encoding": "support_only", "lambda3": 0.0},
    "awgim_mlp_no_im": {"encoding": "mlp", **_NO_IM},
    "awgim_mlp": {"encoding": "mlp"},
    "awgim_no_im": _NO_IM,
    "awgim_no_lambda12": {"lambda1": 0.0, "lambda2": 0.0},
    "awgim_no_lambda3": {"lambda3": 0.0},
    "awgim_no_lambda1": {"lambda1": 0.0},
    "awgim_no_lambda23": {"lambda2": 0.0, "lambda3": 0.0},
}
_FIVE_SHOTS: dict[str, Any] = {"batch_size": 32, "learning_rate": 1e-3}

register(
    AwgimLearner,
    **{
        f"{row}_{column}": AwgimSettings(**task, **changes, **(_FIVE_SHOTS if task["shot"] == 5 else {}))
        for column, task in FEATURE_TASKS.items()
        for row, changes in _ROWS.items()
    },
    **{
        f"{row}_mini_1shot_cpu": AwgimSettings(**ON_A_CPU, **_ROWS[row])
        for row in ("awgim", "awgim_no_im", "awgim_mlp")
    },
    awgim_glyphs=AwgimSettings(
        dataset="glyphs_features",
        hidden=64,
        steps=1_000,
        batch_size=16,
        learning_rate=2e-3,
        decay_every=800,
        validate_every=100,
        validation_tasks=600,
    ),
)
