"""A network with its preprocessing and its history, stored as one .npz file of plain arrays."""

import copy
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from metashot.backbones.architectures import build_architecture
from metashot.backbones.onnx_network import ONNX, OnnxNetwork, count_weights
from metashot.data.caveats import Caveat, caveats_from_json, caveats_to_json
from metashot.data.leaks import Seen
from metashot.data.pixels.decoding import Crop, PixelFormat
from metashot.models.backbones.catalogue import ARCHITECTURES, BuiltIn
from metashot.models.backbones.hub import (
    DINOV2,
    FUNCTIONS,
    RESNET,
    SIGLIP,
    VIT,
    build_hub_model,
    features_of,
    stored_variables,
)
from metashot.models.backbones.readout import with_readout
from metashot.models.network import as_backbone, as_vectors
from metashot.models.ops.batching import eagerly
from metashot.models.ops.products import precision
from metashot.models.ops.purpose import Purpose, tuned_for
from metashot.utils.errors import UserError
from metashot.utils.files import UNREADABLE_ARCHIVE, read_archive, restore, write_archive
from metashot.utils.randomness import private_randomness
from metashot.utils.reuse import users_code

FORMAT_VERSION = 3
KERAS = "keras"  # the architecture of a user's own Keras model
OWN_LAYERS: dict[str, type] = {}  # of the Keras models that this process was given


def why_not_in_safe_mode(config: str, error: Exception) -> str:
    """Names the cause and the cure, from a model's configuration as JSON and what Keras raised."""
    if re.search(r'"class_name": ?"Lambda"', config):
        return (
            "It has a Lambda layer, which could run code. Call the function on the model's tensors directly, as in "
            "keras.Model(images, network(preprocess_input(images)))."
        )
    cause: BaseException = error
    while cause.__cause__ or cause.__context__:
        cause = cause.__cause__ or cause.__context__ or cause
    said = " ".join(str(cause).split())[:300].rstrip(".")
    return (
        f"Keras said: {said}. If it has classes of your own, give each a get_config, register it by "
        "keras.saving.register_keras_serializable, and import it first."
    )


@dataclass(frozen=True)
class History:
    name: str  # a pre-training preset, or hf://…
    revision: str  # the run's step, or the model hub's commit
    trained_on: list[str] | None  # class names; None if unknown
    caveats: list[Caveat] = field(default_factory=list)  # each way in which it is not what its name promises
    seen_images: str | None = None  # a sample of their digests
    chosen_on: Sequence[str] = ()  # the classes whose validation chose its checkpoint
    chosen_images: str | None = None  # a sample of those classes' digests

    @property
    def seen(self) -> Seen:
        return Seen(self.trained_on, self.seen_images, self.chosen_on, self.chosen_images)


@dataclass(frozen=True, eq=False)
class Backbone:
    architecture: dict[str, Any]  # `name`, and what builds it
    pixels: PixelFormat
    history: History
    weights: dict[str, np.ndarray]

    def at_size(self, size: int) -> "Backbone":
        """Sets the image size; 0 keeps the one that it has."""
        if size not in (0, self.pixels.size) and self.architecture.get("has_fixed_size"):
            raise UserError(
                f"image_size is {size}, but {self.history.name} takes {self.pixels.size} pixels. Leave it out."
            )
        return replace(self, pixels=self.pixels._replace(size=size)) if size else self

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(json.dumps([self.architecture, self.pixels], sort_keys=True).encode())
        for name in sorted(self.weights):
            content.update(np.ascontiguousarray(self.weights[name]).data)
        return content.hexdigest()[:16]

    @property
    def users_code(self) -> list[str]:
        """Digests of the source of a user's architecture or custom layers, which its weights do not show."""
        custom = re.findall(r'"registered_name": "([^"]+)"', json.dumps(self.architecture))
        layers = [OWN_LAYERS.get(name) or keras.saving.get_registered_object(name) for name in dict.fromkeys(custom)]
        return users_code([type(ARCHITECTURES.get(self.architecture["name"])), *layers])

    @property
    def identity(self) -> str:
        """A text that changes whenever its features would."""
        return " ".join([self.digest, *self.users_code])

    @property
    def is_users(self) -> bool:
        """Whether a user's code or file says what it computes."""
        name = self.architecture["name"]
        return name not in (RESNET, *FUNCTIONS) and not isinstance(ARCHITECTURES.get(name), BuiltIn)

    @property
    def weight_count(self) -> int:
        if self.architecture["name"] == ONNX:
            return count_weights(self.weights["model"].tobytes())
        return sum(array.size for array in self.weights.values())

    def __str__(self) -> str:
        return f"{self.history.name} ({self.history.revision}) at {self.pixels.size} pixels"

    def _network(self, folded: bool) -> keras.Model:
        name, (size, channels) = self.architecture["name"], self.pixels[:2]
        if name in (RESNET, *FUNCTIONS):
            return build_hub_model(self.architecture, self.weights, size, folded)
        if name == KERAS:
            config = copy.deepcopy(self.architecture["config"])  # Keras writes tensors into it
            own = keras.saving.deserialize_keras_object(config, OWN_LAYERS, safe_mode=True)
            model = as_backbone(own, (size, size, channels))
        else:
            model = build_architecture(name, self.architecture["filters"], (size, size, channels))
        if self.architecture.get("readout"):
            model = with_readout(model)
        if self.weights:
            variables = stored_variables(model)
            # A user's architecture is built anew, with other made-up names, but in the order in which it was stored.
            in_order = dict(zip(variables, self.weights.values(), strict=True))
            restore(variables, self.weights if variables.keys() == self.weights.keys() else in_order)
        return model

    def build(self, folded: bool = False) -> keras.Model:
        """Builds its Keras model. A `folded` model is for inference only."""
        self.check_is_tensorflows("be trained, or be a part of a Keras model")
        try:
            with private_randomness():
                model = self._network(folded)
        except (KeyError, TypeError, ValueError) as error:
            if self.architecture["name"] == KERAS:
                why = why_not_in_safe_mode(json.dumps(self.architecture["config"]), error)
                raise UserError(f"{self.history.name} cannot be built again in safe mode. {why}") from None
            raise UserError(f"The backbone {self} is damaged ({str(error)[:200]}). Copy or make it again.") from None
        model.is_new = self.architecture.get("is_new", False)
        return model

    def check_is_tensorflows(self, purpose: str) -> None:
        if self.architecture["name"] == ONNX:
            raise UserError(
                f"{self.history.name} runs only in ONNX Runtime, as a frozen backbone. It cannot {purpose}."
            )

    @cached_property
    def _onnx(self) -> OnnxNetwork:
        return OnnxNetwork(self.weights["model"].tobytes(), self.architecture, self.history.name)

    @property
    def is_function(self) -> bool:
        """Whether its graph reads `variables`. That of any other holds its weights as constants."""
        return self.architecture["name"] in FUNCTIONS

    @property
    def convolves(self) -> bool:
        """Whether it convolves in TensorFlow. A transformer is made of products alone."""
        return self.architecture["name"] not in (ONNX, DINOV2, SIGLIP, VIT)

    @cached_property
    def variables(self) -> dict[str, tf.Variable]:
        return {name: tf.Variable(array, trainable=False) for name, array in self.weights.items() if self.is_function}

    @cached_property
    def _frozen(self) -> keras.Model:
        return self.build(folded=True)

    @cached_property
    def _features(self) -> Callable[[np.ndarray | tf.Tensor], tf.Tensor]:
        if self.architecture["name"] == ONNX:
            return lambda images: tf.constant(self._onnx(np.asarray(images)))
        with tf.init_scope():  # its first use may be in an export's graph
            if variables := self.variables:
                return lambda images: features_of(self.architecture, variables, images)
            model = self._frozen
            # As constants, so that TensorFlow folds batch norm into the convolutions.
            groups = model.trainable_variables, model.non_trainable_variables
            values = [[variable.numpy() for variable in group] for group in groups]
        return lambda images: as_vectors(model.stateless_call(*values, images, training=False)[0])

    @cached_property
    def extract(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """The graph of `__call__` in plain operations, for an export."""
        return self._features if self.architecture["name"] == ONNX else tf.function(self._features, autograph=False)

    @cached_property
    def _extract_here(self) -> Callable[[np.ndarray | tf.Tensor], tf.Tensor]:
        if self.architecture["name"] == ONNX:
            return self._features
        return tf.function(tuned_for(Purpose.TESTING)(self._features), autograph=False)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Computes float32 features [n,d] of uint8 images that were decoded to `pixels`."""
        with precision("float32"):  # whatever the run's is, since runs share cached features
            return self._extract_here(images).numpy()

    def untraced(self, images: np.ndarray) -> np.ndarray:
        """Computes the same with no graph, which is quicker for a single call."""
        with precision("float32"), eagerly():
            if self.architecture["name"] == ONNX or self.is_function:
                return self._features(tf.constant(images)).numpy()
            model = self._frozen
            with keras.StatelessScope():
                return as_vectors(model(images, training=False)).numpy()

    def provenance(self) -> dict[str, Any]:
        history = self.history
        return {
            "name": history.name,
            "revision": history.revision,
            "image_size": self.pixels.size,
            "digest": self.digest,
        }

    def to_json(self) -> dict[str, Any]:
        """Describes all but the weights."""
        pixels = self.pixels._asdict() | {"crop": self.pixels.crop._asdict() if self.pixels.crop else None}
        history = asdict(self.history) | caveats_to_json(self.history.caveats)
        return {"architecture": self.architecture, "pixels": pixels, "history": history}

    @classmethod
    def from_json(cls, record: dict[str, Any], weights: dict[str, np.ndarray]) -> "Backbone":
        msgspec.convert(record["architecture"]["name"], str)
        history = {name: value for name, value in record["history"].items() if name != "caveat_kinds"}
        history["caveats"] = caveats_from_json(record["history"])
        crop = record["pixels"]["crop"]
        pixels = PixelFormat(**record["pixels"] | {"crop": crop and Crop(**crop)})
        return cls(record["architecture"], pixels, History(**history), weights)

    def save(self, path: Path) -> None:
        write_archive(path, {"format_version": FORMAT_VERSION, **self.to_json()}, self.weights)

    @classmethod
    def load(cls, path: Path) -> "Backbone":
        try:
            record, weights = read_archive(path)
            if record["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer metashot. Upgrade metashot to open it.")
            return cls.from_json(record, weights)
        except UNREADABLE_ARCHIVE as error:
            raise UserError(f"{path} is damaged, or not a metashot backbone ({error}). Copy it again.") from None
