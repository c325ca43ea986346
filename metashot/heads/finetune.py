"""Fine-tuning as in P>M>F: "Pushing the Limits of Simple Pipelines for Few-Shot Learning" (Hu et al., 2022).

Augmented copies of the support are its queries. The backbone learns to bring them near their classes' prototypes.
"""

from typing import ClassVar

import tensorflow as tf

from metashot.heads.base import inner_products, l2_normalize
from metashot.heads.fine_tuning import FineTuning, Tuner, support_loss
from metashot.models.augmentation import Augmentation
from metashot.presets.limits import within

_SCALE = 10
_JITTER = 0.4


def _logits(support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
    prototypes = tf.matmul(members, support, transpose_a=True)  # a cosine needs no mean
    return _SCALE * inner_products(l2_normalize(query), l2_normalize(prototypes))


class Finetune(FineTuning):
    name = "finetune"
    tuning: ClassVar = {"rate": (0.0, 1e-5, 1e-4, 1e-3)}

    rate: float = within(1e-4, 0, 1)
    steps: int = within(50, 0, 10_000)

    def images_a_step(self, support: int, queries: int) -> int:
        return 2 * support

    def solve(self, tuner: Tuner, support: tf.Tensor, members: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        augment = Augmentation(shift=support.shape[1] // 8, jitter=_JITTER)

        def loss_of(features: tf.Tensor) -> tf.Tensor:
            plain, augmented = tf.split(features, 2)
            return support_loss(_logits(plain, members, augmented), members)

        for step in range(self.steps if self.rate else 0):
            copies = augment(support[None], tf.constant([[step, 0]], tf.uint32))[0]
            tuner.step(loss_of, tf.concat([support, copies], 0))
        return _logits(tuner.features(support), members, tuner.features(query))
