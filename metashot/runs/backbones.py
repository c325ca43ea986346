"""From what a user calls a backbone to the backbone."""

from pathlib import Path
from typing import Any

import keras

from metashot.backbones import own_models
from metashot.backbones.backbone import Backbone
from metashot.backbones.public import PREFIX, public_backbone
from metashot.data.images.decoding import PixelFormat
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.runs.folder import BACKBONE_FILE, SHIPPED, RunFolder, open_trained
from metashot.runs.restoring import backbone_of, why_no_pixels
from metashot.utils.errors import UserError
from metashot.utils.files import is_keras_file


def _of_run(name: str) -> Backbone:
    from metashot.runs.inputs import inputs_of  # which opens backbones itself

    trained = open_trained(name, flag="backbone")
    if backbone := backbone_of(trained, lambda pixels: inputs_of(trained).sample(pixels)):
        return backbone
    raise UserError(why_no_pixels(trained.checkpoint.run))


def open_backbone(name: Any, usual: PixelFormat = PixelFormat(224, 3)) -> Backbone:  # noqa: B008
    """One that comes with weights. `usual` are the pixels for a Keras model that does not state its own."""
    if isinstance(name, keras.Model):
        return own_models.from_model(name, "your Keras model", usual)
    name = str(name)
    if name.startswith(PREFIX):
        return public_backbone(name)
    if name.startswith(SHIPPED):
        return _of_run(name)
    path = Path(name).expanduser()
    if name in ARCHITECTURES and not path.exists():
        raise UserError(
            f"The backbone {name} starts from random weights, so it is of no use frozen. Let it train, with "
            f"--set=freeze_backbone=false; or name a trained one, such as a run, {SHIPPED}conv4_mini or {PREFIX}NAME."
        )
    if not path.exists():
        hint = f" A public model is named {PREFIX}{name}." if name.count("/") == 1 and not path.parent.exists() else ""
        raise UserError(
            f"The backbone {path} does not exist. Name a run folder, a .keras file, or an architecture: "
            f"{', '.join(ARCHITECTURES)}.{hint}"
        )
    if (path / BACKBONE_FILE).is_file() and not RunFolder(path).has_begun:
        return Backbone.load(path / BACKBONE_FILE)
    if is_keras_file(path):
        return own_models.from_file(path, usual)
    return Backbone.load(path) if path.is_file() and Backbone.is_stored_in(path) else _of_run(name)
