"""A user's own model as a backbone: in Keras, which is given pixels from 0 to 255, or in ONNX."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from metashot.backbones import keras_preprocessing, onnx_reading
from metashot.backbones.backbone import KERAS, OWN_LAYERS, Backbone, History, why_not_in_safe_mode
from metashot.backbones.onnx_network import ONNX, OnnxSession, read_model
from metashot.backbones.probe import Pass, gives, probe_batches
from metashot.data.pixels.decoding import PixelFormat
from metashot.models.backbones.hub import weights_of
from metashot.models.network import as_backbone, as_vectors
from metashot.models.ops.batching import eagerly
from metashot.models.ops.products import precision
from metashot.utils.console import note
from metashot.utils.errors import UserError
from metashot.utils.randomness import private_randomness

USUAL_PHOTO_SIZE = 224


class UsualPixels(NamedTuple):
    """What decides the pixels of a model that leaves them open."""

    size: Callable[[], int] = lambda: USUAL_PHOTO_SIZE  # finding it may take a look at the data
    channels: int = 3
    inverted: bool = False
    is_size_given: bool = False

    def completed(self, size: int, channels: int) -> PixelFormat:
        return PixelFormat(size, channels, self.inverted and channels == self.channels)


def _say_what_was_taken(backbone: Backbone, taken: str, usual: UsualPixels) -> None:
    text = f"{backbone.history.name} gives {taken}"
    if not backbone.architecture["has_fixed_size"] and not usual.is_size_given:
        text += f". It leaves the image's size free, and gets {backbone.pixels.size} pixels; image_size sets another"
    note(text)


def _prove(backbone: Backbone, model: keras.Model) -> None:
    """Refuses a model that lacks its preprocessing, or whose stored copy gives other features."""
    name = backbone.history.name
    images, _ = probe_batches(backbone.pixels)
    stated = getattr(model, "inputs", None)
    with keras_preprocessing.first_calls(model) as calls, precision("float32"), eagerly(), keras.StatelessScope():
        output = model(keras.ops.cast(images, stated[0].dtype if stated else "float32"), training=False)
    expected = as_vectors(keras.ops.cast(keras.tree.flatten(output)[0], "float32")).numpy()
    keras_preprocessing.check_has_its_preprocessing(model, calls, name)
    if not np.isfinite(expected).all():
        raise UserError(f"{name} gives NaN or infinite features for pixels from 0 to 255. Put its scaling inside it.")
    if not gives(backbone, expected):
        raise UserError(
            f"{name} gives other features when it is built again from its configuration and weights, as a run must "
            "do. Give each of your layers a get_config with all that it depends on, keep its numbers in Keras "
            "weights, and let it draw nothing at random outside training."
        )


@private_randomness()
def from_model(model: keras.Model, name: str, usual: UsualPixels, is_from_a_file: bool = False) -> Backbone:
    model = keras_preprocessing.with_its_preprocessor(model)
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, None))]
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) > 1 or len(shape) != 3 or shape[0] != shape[1] or shape[2] not in (None, 1, 3):
        raise UserError(
            f"{name} takes {shape}. A backbone takes one batch of square images, with 1 or 3 channels last."
        )
    pixels = usual.completed(shape[0] or usual.size(), shape[2] or usual.channels)
    try:
        built = as_backbone(model, (pixels.size, pixels.size, pixels.channels))
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    except (ValueError, TypeError, NotImplementedError, RuntimeError) as error:
        raise UserError(f"{name} cannot be a backbone for images of {pixels.size} pixels: {str(error)[:300]}") from None
    kinds = {type(layer) for layer in model._flatten_layers() if not type(layer).__module__.startswith("keras.")}
    OWN_LAYERS.update({keras.saving.get_registered_name(kind): kind for kind in kinds})
    is_new = keras_preprocessing.has_new_statistics(model)
    architecture = {"name": KERAS, "config": config, "has_fixed_size": bool(shape[0]), "is_new": is_new}
    backbone = Backbone(architecture, pixels, History(name, "as given", None), weights_of(built))
    passed = Pass(backbone, "equal")
    if not (is_from_a_file and passed.exists()):  # one in memory may have changed in ways that its identity misses
        _prove(backbone, model)
        passed.record()
    _say_what_was_taken(backbone, f"{built.output_shape[-1]:,} features", usual)
    return backbone


def from_file(path: Path, usual: UsualPixels) -> Backbone:
    try:
        with private_randomness():
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras passes on whatever a layer raises
        with zipfile.ZipFile(path) as archive:
            config = archive.read("config.json").decode(errors="replace")
        raise UserError(f"Keras cannot open {path} in safe mode. {why_not_in_safe_mode(config, error)}") from None
    if type(model).__name__ == "FewShotModel":
        raise UserError(f"{path} is a whole few-shot model. For its backbone, name the run that it came from.")
    return from_model(model, path.name, usual, is_from_a_file=True)


def from_onnx(name: onnx_reading.OnnxName, usual: UsualPixels) -> Backbone:
    """Opens an ONNX file. The model's bytes stand as its one weight, so a run keeps its own copy."""
    model = read_model(name.path)
    reading = onnx_reading.read(OnnxSession(model, name.scale, str(name)), name, usual.size)
    architecture = {
        "name": ONNX,
        "scale": name.scale,
        "has_fixed_size": bool(reading.input.size),
        "channels_first": reading.input.channels_first,
        "output": reading.output,
        "feature_axis": reading.feature_axis,
    }
    pixels = usual.completed(reading.size, reading.input.channels)
    weights = {"model": np.frombuffer(model, np.uint8)}
    backbone = Backbone(architecture, pixels, History(str(name), "as given", None), weights)
    _say_what_was_taken(backbone, f"{reading.width:,} features, from its output {reading.output!r}", usual)
    return backbone
