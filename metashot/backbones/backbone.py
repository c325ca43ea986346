"""A frozen network with its preprocessing and its history, stored as one .npz file of plain arrays."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metashot.data.extraction import extracted
from metashot.data.images.decoding import Crop, PixelFormat
from metashot.data.labelled import Dataset
from metashot.data.leaks import leak_caveats
from metashot.errors import UserError
from metashot.files import UNREADABLE_ARCHIVE, read_archive, write_archive
from metashot.models.hub import build_hub_model
from metashot.models.products import precision
from metashot.models.representations import ARCHITECTURES, build_representation

FORMAT_VERSION = 1
FILE_NAME = "backbone.npz"


@dataclass(frozen=True)
class History:
    name: str  # a pre-training preset, or hf://…
    revision: str  # the run's step, or the model hub's commit
    trained_on: list[str] | None  # class names; None if unknown
    caveats: list[str] = field(default_factory=list)  # each way in which it is not what its name promises


@dataclass(frozen=True, eq=False)
class Backbone:
    architecture: dict[str, Any]  # `name`, and what builds it
    pixels: PixelFormat
    history: History
    weights: dict[str, np.ndarray]

    def at_size(self, size: int) -> "Backbone":
        """0 keeps the size that it has."""
        return replace(self, pixels=self.pixels._replace(size=size)) if size else self

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(json.dumps([self.architecture, self.pixels], sort_keys=True).encode())
        for name in sorted(self.weights):
            content.update(np.ascontiguousarray(self.weights[name]).data)
        return content.hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.history.name} ({self.history.revision}) at {self.pixels.size} pixels"

    def build(self) -> keras.Model:
        name, (size, channels) = self.architecture["name"], self.pixels[:2]
        try:
            if name not in ARCHITECTURES:
                return build_hub_model(self.architecture, self.weights, size)
            model = build_representation(name, self.architecture["filters"], (size, size, channels))
            model.set_weights([self.weights[variable.path] for variable in model.weights])
            return model
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"The backbone {self} is damaged ({str(error)[:200]}). Copy or make it again.") from None

    @cached_property
    def extract(self) -> Callable[[np.ndarray | tf.Tensor], tf.Tensor]:
        """The graph behind `__call__`."""
        model = self.build()
        # As constants, so that TensorFlow folds batch norm into the convolutions.
        values = [[v.numpy() for v in group] for group in (model.trainable_variables, model.non_trainable_variables)]
        return tf.function(lambda images: model.stateless_call(*values, images)[0], autograph=False)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Features [n,d] of uint8 images that were decoded to `pixels`."""
        with precision("float32"):  # whatever the run's is, since runs share cached features
            return self.extract(images).numpy()

    def embed(self, images: Dataset) -> Dataset:
        """The same tasks, with features for rows."""
        leaks = leak_caveats(self.history.trained_on, images.splits["test"].classes)
        return replace(
            images,
            splits={name: extracted(split, self) for name, split in images.splits.items()},
            caveats=list(dict.fromkeys([*images.caveats, *self.history.caveats, *leaks])),
            backbone={
                "name": self.history.name,
                "revision": self.history.revision,
                "image_size": self.pixels.size,
                "digest": self.digest,
            },
        )

    def save(self, path: Path) -> None:
        crop = self.pixels.crop._asdict() if self.pixels.crop else None
        record = {"architecture": self.architecture, "pixels": self.pixels._asdict() | {"crop": crop}}
        write_archive(path, {"format_version": FORMAT_VERSION, **record, "history": asdict(self.history)}, self.weights)

    @staticmethod
    def is_stored_in(path: Path) -> bool:
        with suppress(*UNREADABLE_ARCHIVE):
            return "architecture" in read_archive(path, with_arrays=False)[0]
        return False

    @classmethod
    def load(cls, path: Path) -> "Backbone":
        try:
            record, weights = read_archive(path)
            if record["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer metashot. Upgrade metashot to open it.")
            crop = record["pixels"].pop("crop")
            pixels = PixelFormat(**record["pixels"], crop=crop and Crop(**crop))
            return cls(record["architecture"], pixels, History(**record["history"]), weights)
        except UNREADABLE_ARCHIVE as error:
            raise UserError(f"{path} is damaged, or not a metashot backbone ({error}). Copy it again.") from None
