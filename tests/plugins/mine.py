"""A user's own head, method, backbone and data set, with public imports alone."""

from __future__ import annotations

import dataclasses

import keras
import numpy as np
import tensorflow as tf

import metashot


@metashot.register
class NearestRow(metashot.Head):
    name = "nearest_row"

    power: float | None = None

    def classify(self, support, members, query):
        distances = tf.reduce_mean(tf.abs(query[:, :, None] - support[:, None]) ** (self.power or 1), -1)
        return -tf.reduce_min(distances[..., None] + 1e6 * (1 - members[:, None]), 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MyAnilSettings(metashot.GradientSettings):
    adapts_neck: bool | None = None


@metashot.register
class MyAnil(metashot.GradientLearner):
    name = "my_anil"
    settings_class = MyAnilSettings

    def adapts(self, part, weight):
        return part == "head" or (part == "neck" and self.settings.adapts_neck)


@metashot.register
class Twins(metashot.Architecture):
    name = "twins"

    def build(self, image_shape, filters):
        def block():  # both get the same names, and so do their weights
            return keras.Sequential([keras.layers.Conv2D(filters, 3, 2, activation="relu", name="conv")], name="block")

        halves = keras.Sequential([keras.layers.Rescaling(1 / 255), block()], name="a"), keras.Sequential([block()])
        for half, channels in zip(halves, (image_shape[-1], filters), strict=True):
            half.layers[-1].build((None, None, None, channels))
        return keras.Sequential([*halves, keras.layers.BatchNormalization(), keras.layers.Flatten()])


@metashot.register
class Tiles(metashot.DataSource):
    name = "tiles"
    image_size = 16

    def examples(self, data_dir):
        random = np.random.default_rng(0)
        for number, split in enumerate(["train"] * 6 + ["val"] * 3 + ["test"] * 3):
            pattern = random.integers(200, size=(4, 4, 3)).repeat(4, 0).repeat(4, 1)
            for _ in range(6):
                yield split, f"tile {number}", np.uint8(pattern + random.integers(50, size=pattern.shape))
