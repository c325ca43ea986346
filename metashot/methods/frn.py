"""FRN: "Few-Shot Classification with Feature Map Reconstruction Networks" (Wertheimer, Tang and Hariharan, 2021).

Its claim: a query belongs to the class whose feature maps, taken position by position, rebuild its own map best.
That is a ridge regression, which has a closed form. A map has r positions and d channels, and a class has k maps.
"""

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.heads.base import one_hot_like
from metashot.methods.episodic import EpisodicLearner
from metashot.models.losses import accuracy, cross_entropy
from metashot.presets.settings import EpisodicSettings
from metashot.utils.errors import UserError

_ORTHOGONALITY_WEIGHT = 0.03


def _grams(maps: tf.Tensor) -> tf.Tensor:
    """Computes XᵀX [B,n,d,d] of each map X [r,d]."""
    positions = tf.reshape(maps, [*maps.shape[:2], -1, maps.shape[-1]])
    return tf.matmul(positions, positions, transpose_a=True)


def _class_grams(support: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    """Computes SᵀS [B,N,d,d], where S [k·r,d] has all positions of one class's maps."""
    return tf.einsum("bsn,bsij->bnij", members, _grams(support))


def _overlap(class_grams: tf.Tensor) -> tf.Tensor:
    """Computes ‖SᵢSⱼᵀ‖² summed over the pairs of classes.

    As in the authors' code, the whole support has a norm of 1.
    """
    grams = class_grams / tf.reduce_sum(tf.linalg.trace(class_grams), 1)[:, None, None, None]
    pairs = tf.einsum("bmij,bnij->bmn", grams, grams)
    return tf.reduce_mean(tf.reduce_sum(pairs, [1, 2]) - tf.linalg.trace(pairs)) / 2


class Frn(EpisodicLearner):
    name = "frn"
    takes_maps = True

    def __init__(self, settings: EpisodicSettings, row_shape: tuple[int, ...]) -> None:
        if len(row_shape) == 1:
            raise UserError(
                "frn needs feature maps, and this backbone gives vectors. "
                "Set backbone to conv4_grid or conv4_maps, or to a model of your own that ends in a map and trains."
            )
        super().__init__(settings, row_shape)
        self.alpha = self.add_weight("alpha", 0.0)
        self.beta = self.add_weight("beta", 0.0)
        self.gamma = self.add_weight("gamma", 1.0)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, way: int) -> tf.Tensor:
        """Computes for each class the matrix [d,d] that takes a query's map Q to the error of its reconstruction."""
        members = one_hot_like(labels, way, support)
        grams = _class_grams(support, members)
        positions, channels = support.shape[2:-1].num_elements(), support.shape[-1]
        identity = tf.eye(channels, dtype=support.dtype)
        penalty = tf.reduce_sum(members, 1) * positions / channels * tf.exp(self.alpha) + 1e-6  # λ = (k·r / d)·e^α
        factor = tf.linalg.cholesky(grams + penalty[..., None, None] * identity)
        rebuilding = tf.exp(self.beta) * tf.linalg.cholesky_solve(factor, grams)  # Eq. 10: ρ (SᵀS + λI)⁻¹ SᵀS
        return rebuilding - identity

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        """Scores by the error. ‖QE‖² is the inner product of QᵀQ with EEᵀ, so no reconstruction needs to be formed."""
        errors = tf.einsum("bqij,bnij->bqn", _grams(query), tf.matmul(adapted, adapted, transpose_b=True))
        return -self.gamma * errors / query.shape[2:-1].num_elements()

    def measure(self, episodes: Episodes) -> dict[str, tf.Tensor]:
        way, labels = self.settings.training_shape.way, episodes.query_labels
        logits = self.logits(episodes, way)
        grams = _class_grams(episodes.support, one_hot_like(episodes.support_labels, way, logits))
        weighted = {
            "loss/query_ce": (1, cross_entropy(logits, labels)),
            "loss/overlap": (_ORTHOGONALITY_WEIGHT, _overlap(grams)),
        }
        return {**self.losses(weighted), "accuracy/query": accuracy(logits, labels)}
