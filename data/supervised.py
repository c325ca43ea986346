"""Batches for supervised pre-training: a pure function of (seed, step)."""

import io
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from metashot.data.labelled import LabelledSet
from metashot.data.pixels.decoding import BEST_JPEG_QUALITY

_MOST_HELD_OUT = 50


class ImageBatch(NamedTuple):
    images: tf.Tensor  # uint8 [B,height,width,channels]
    labels: tf.Tensor  # [B]
    key: tf.Tensor  # [B,2], for each image's augmentation and dropout mask


def held_out(pool: LabelledSet) -> np.ndarray:
    """Returns a mask over `pool.order`: 5% of each class, at least 2 and at most 50; none of a class of under 4."""
    return pool.spread(np.where(pool.counts < 4, 0, np.clip(pool.counts // 20, 2, _MOST_HELD_OUT)))


def _compressed(image: np.ndarray, quality: int) -> np.ndarray:
    """Saves an image [height,width,channels] as a JPEG, and reads it back."""
    file = io.BytesIO()
    Image.fromarray(image.squeeze()).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)).reshape(image.shape)


class ImageBatches:
    """Each epoch is one permutation of the rows; with `most_a_class`, of so many of each class, drawn anew.

    With `jpeg_quality`, half of the images are compressed, each at a random quality of at least that.
    """

    def __init__(
        self, pool: LabelledSet, batch_size: int, seed: int, most_a_class: int = 0, jpeg_quality: int = 0
    ) -> None:
        self._pool, self._labels = pool, pool.labels.astype(np.int32)
        self._batch_size = batch_size
        self._seed = seed
        self._jpeg_quality = jpeg_quality
        self._taken = np.minimum(pool.counts, most_a_class) if most_a_class else pool.counts
        self._permutation = lru_cache(2)(self._permute)

    def _permute(self, epoch: int) -> np.ndarray:
        random, rows = np.random.RandomState([self._seed, 0, epoch]), np.arange(len(self._labels))
        if self._taken.sum() < len(rows):
            by_class = zip(np.split(rows, self._pool.counts.cumsum()[:-1]), self._taken, strict=True)
            rows = np.concatenate([random.permutation(own)[:taken] for own, taken in by_class])
        return random.permutation(rows)

    def _batch(self, step: int, own: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = self._batch_size
        in_an_epoch = self._taken.sum()
        places = (divmod(position, in_an_epoch) for position in range(step * count, (step + 1) * count)[own])
        chosen = [self._permutation(epoch)[place] for epoch, place in places]
        images = np.asarray(self._pool.rows[self._pool.order[chosen]])
        random = np.random.RandomState([self._seed, 1, step])  # NumPy keeps this generator's stream fixed
        keys = random.randint(2**32, size=(count, 2), dtype=np.uint32)[own]
        if self._jpeg_quality:
            qualities = random.randint(self._jpeg_quality, BEST_JPEG_QUALITY + 1, count)[own]
            for place in np.flatnonzero(random.randint(2, size=count)[own]):
                images[place] = _compressed(images[place], int(qualities[place]))
        return images, self._labels[chosen], keys

    def __call__(self, count: int, first: int = 0, part: int = 0, parts: int = 1) -> tf.data.Dataset:
        """Streams batches `first` to `count - 1`, or one of `parts` equal parts of each."""
        size = self._batch_size // parts
        shapes = [(size, *shape) for shape in (self._pool.rows.shape[1:], (), (2,))]
        make = partial(self._batch, own=slice(part * size, (part + 1) * size))

        @tf.autograph.experimental.do_not_convert
        def batch(step: tf.Tensor) -> ImageBatch:
            made = tf.numpy_function(make, [step], (tf.uint8, tf.int32, tf.uint32), stateful=False)
            return ImageBatch(*map(tf.ensure_shape, made, shapes))

        return tf.data.Dataset.range(first, count).map(batch).prefetch(2)
