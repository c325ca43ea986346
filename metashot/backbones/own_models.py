"""A user's own model as a backbone: in Keras, which is given pixels from 0 to 255, or in ONNX."""

import json
from pathlib import Path

import keras
import numpy as np

from metashot.backbones.backbone import OWN_LAYERS, Backbone, History
from metashot.backbones.onnx_network import ONNX, OnnxNetwork, file_and_scale, read_model
from metashot.data.images.decoding import PixelFormat
from metashot.models.backbones.hub import weights_of
from metashot.models.network import as_backbone, is_statistic
from metashot.utils.errors import UserError
from metashot.utils.randomness import private_randomness


def from_model(model: keras.Model, name: str, usual: PixelFormat) -> Backbone:
    """`usual` decides what the model's input leaves open."""
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, None))]
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) > 1 or len(shape) != 3 or shape[0] != shape[1] or shape[2] not in (None, 1, 3):
        raise UserError(
            f"{name} takes {shape}. A backbone takes one batch of square images, with 1 or 3 channels last."
        )
    size, channels = shape[0] or usual.size, shape[2] or usual.channels
    try:
        with private_randomness():
            built = as_backbone(model, (size, size, channels))
        if len(built.outputs) > 1 or len(built.output_shape) < 2:
            raise ValueError("it must give one tensor, with the features last")
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UserError(f"{name} cannot be a backbone for images of {size} pixels: {str(error)[:300]}") from None
    kinds = {type(layer) for layer in model._flatten_layers() if not type(layer).__module__.startswith("keras.")}
    OWN_LAYERS.update({keras.saving.get_registered_name(kind): kind for kind in kinds})
    is_new = all(np.isin(weight.numpy(), (0, 1)).all() for weight in model.weights if is_statistic(weight))
    architecture = {"name": "keras", "config": config, "has_fixed_size": bool(shape[0]), "is_new": is_new}
    pixels = PixelFormat(size, channels, usual.inverted and channels == usual.channels)
    backbone = Backbone(architecture, pixels, History(name, "as given", None), weights_of(built))
    backbone.build()  # a run must be able to build it again
    return backbone


def from_file(path: Path, usual: PixelFormat) -> Backbone:
    try:
        with private_randomness():
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras passes on whatever a layer raises
        raise UserError(f"Keras cannot open {path} in safe mode: {str(error)[:300]}") from None
    if type(model).__name__ == "FewShotModel":
        raise UserError(f"{path} is a whole few-shot model. For its backbone, name the run that it came from.")
    return from_model(model, path.name, usual)


def from_onnx(name: str, usual: PixelFormat) -> Backbone:
    """`name` is `FILE@SCALE`. The model's bytes stand as its one weight, so a run keeps its own copy."""
    path, scale = file_and_scale(name)
    model, label = read_model(path), f"{path.name}@{scale}"
    network = OnnxNetwork(model, scale, label)
    architecture = {"name": ONNX, "scale": scale, "has_fixed_size": bool(network.size)}
    is_inverted = usual.inverted and network.channels == usual.channels
    pixels = PixelFormat(network.size or usual.size, network.channels, is_inverted)
    return Backbone(architecture, pixels, History(label, "as given", None), {"model": np.frombuffer(model, np.uint8)})
