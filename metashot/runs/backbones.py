"""From what a user calls a backbone to the backbone."""

from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from metashot.backbones import own_models
from metashot.backbones.backbone import Backbone
from metashot.backbones.onnx_network import is_onnx
from metashot.backbones.public import PREFIX, public_backbone
from metashot.data.catalogue import why_missing
from metashot.data.images.decoding import PixelFormat
from metashot.data.locations import default_data_root
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.presets.settings import RunSettings
from metashot.runs.folder import BACKBONE_FILE, SHIPPED, RunFolder, Trained, open_trained
from metashot.runs.inputs import DataDir, data_root, inputs_of
from metashot.runs.restoring import backbone_of, why_no_pixels
from metashot.utils.errors import UserError
from metashot.utils.files import is_keras_file


def _own_images(trained: Trained, data_dir: DataDir, pixels: PixelFormat) -> np.ndarray:
    """A gradient learner keeps no batch statistics, so as a backbone it takes those of its training images."""
    run = trained.checkpoint.run
    places = [str(place) for place in (trained.data_dir, data_dir) if place]
    if not run.settings.source.needs_data_dir:
        places.append(str(default_data_root()))
    found = [place for place in places if not why_missing(run.settings.dataset, data_root(place)[0], False)]
    if not found:
        raise UserError(
            f"As a backbone, {run.preset} takes its batch statistics from {run.settings.dataset}, which is not in "
            f"{' or '.join(places)}. Put it there, by `metashot prepare --config={run.preset}`, or name another."
        )
    return inputs_of(trained, found[0]).sample(pixels)


def backbone_for(name: Any, settings: RunSettings, data_dir: DataDir) -> Backbone:
    """At the size of image that the settings ask for."""
    backbone = open_backbone(name, settings.source.pixels(settings.image_size), data_dir)
    if getattr(settings, "trains_backbone", False):
        backbone.check_is_tensorflows("be trained, so add --set=freeze_backbone=true")
    return backbone.at_size(settings.image_size)


def open_backbone(name: Any, usual: PixelFormat = PixelFormat(224, 3), data_dir: DataDir = None) -> Backbone:  # noqa: B008
    """One that comes with weights, by its name or by what `find_backbone` made of that."""
    found = name if isinstance(name, Backbone | Trained) else find_backbone(name, usual)
    if isinstance(found, Backbone):
        return found
    if backbone := backbone_of(found, partial(_own_images, found, data_dir)):
        return backbone
    raise UserError(why_no_pixels(found.checkpoint.run))


def find_backbone(name: Any, usual: PixelFormat) -> Backbone | Trained:
    """The backbone, or the run that has it. `usual` are the pixels for a model that does not state its own."""
    if isinstance(name, keras.Model):
        return own_models.from_model(name, "your Keras model", usual)
    name = str(name)
    if name.startswith(PREFIX):
        return public_backbone(name)
    if name.startswith(SHIPPED):
        return open_trained(name, flag="backbone")
    path = Path(name).expanduser()
    if is_onnx(name) and not path.is_dir():
        return own_models.from_onnx(name, usual)
    if name in ARCHITECTURES and not path.exists():
        raise UserError(
            f"The backbone {name} starts from random weights, so it is of no use frozen. Let it train, with "
            f"--set=freeze_backbone=false; or name a trained one, such as a run, {SHIPPED}conv4_mini or {PREFIX}NAME."
        )
    if not path.exists():
        hint = f" A public model is named {PREFIX}{name}." if name.count("/") == 1 and not path.parent.exists() else ""
        raise UserError(
            f"The backbone {path} does not exist. Name a run folder, a .keras or .onnx file, or an architecture: "
            f"{', '.join(ARCHITECTURES)}.{hint}"
        )
    if (path / BACKBONE_FILE).is_file() and not RunFolder(path).has_begun:
        return Backbone.load(path / BACKBONE_FILE)
    if is_keras_file(path):
        return own_models.from_file(path, usual)
    if path.is_file() and Backbone.is_stored_in(path):
        return Backbone.load(path)
    return open_trained(name, flag="backbone")
