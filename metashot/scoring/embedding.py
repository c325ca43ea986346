"""Embeds each image once, where a predictor's features do not depend on the task. Many tasks share few images."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf
import xxhash

from metashot.data.episodes import Episodes
from metashot.execution.plan import Plan
from metashot.models.ops.batching import pad_single_image

_PIXELS_A_CALL = 200_000  # whose maps stay near the processor
_MOST_BYTES = 2 * 2**30  # of features; past that it starts anew


class Embedding:
    """It knows an image by its pixels, so a turned one counts as another."""

    def __init__(self, network: Callable[[tf.Tensor], tf.Tensor], image_shape: tuple[int, ...], plan: Plan) -> None:
        signature = [tf.TensorSpec([None, *image_shape], tf.uint8)]
        self._network = replace(plan, jit_compile=False).compile(network, signature=signature)
        self._images_a_call = max(1, _PIXELS_A_CALL // (image_shape[0] * image_shape[1]))
        self._features: dict[int, np.ndarray] = {}
        noise = np.random.default_rng(0).integers(256, size=(2, *image_shape), dtype=np.uint8)
        noise[1] //= 4
        alone, beside_another = (self._embed(images)[0] for images in (noise[:1], noise))
        # A user's backbone may use batch statistics, or draw noise, even in testing.
        self.is_per_image = bool(np.abs(alone - beside_another).max() <= 1e-3 * np.abs(alone).max())
        self.shape, self._bytes = alone.shape, alone.nbytes

    def _embed(self, images: np.ndarray) -> np.ndarray:
        return self._network(pad_single_image(images)).numpy()[: len(images)]

    def forget(self) -> None:
        """Drops the features, for when the weights have changed."""
        self._features.clear()

    def _of(self, half: np.ndarray) -> np.ndarray:
        images = half.reshape(-1, *half.shape[2:])
        keys = [xxhash.xxh3_64_intdigest(image.data) for image in images]
        if len(self._features) * self._bytes > _MOST_BYTES:
            self.forget()
        new = list({key: place for place, key in enumerate(keys) if key not in self._features}.items())
        for first in range(0, len(new), self._images_a_call):
            new_keys, places = zip(*new[first : first + self._images_a_call], strict=True)
            self._features.update(zip(new_keys, self._embed(images[list(places)]), strict=True))
        return np.array([self._features[key] for key in keys]).reshape(*half.shape[:2], *self.shape)

    def __call__(self, episodes: Episodes) -> Episodes:
        return episodes._replace(support=self._of(episodes.support), query=self._of(episodes.query))
