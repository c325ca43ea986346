"""From what a user calls a backbone to the backbone."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from metashot.backbones import own_models
from metashot.backbones.backbone import Backbone
from metashot.backbones.onnx_reading import OnnxName, is_onnx
from metashot.backbones.own_models import USUAL_PHOTO_SIZE, UsualPixels
from metashot.backbones.probe import check_independent_of_batch
from metashot.backbones.public import PREFIX, public_backbone
from metashot.data.catalogue import why_missing
from metashot.data.extraction import source_pictures
from metashot.data.labelled import ALL
from metashot.data.locations import default_data_root
from metashot.data.pixels.decoding import PixelFormat, read_picture
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.presets.settings import RunSettings
from metashot.runs.folder import BACKBONE_FILE, SHIPPED, Trained, open_trained
from metashot.runs.inputs import DataDir, data_root, inputs_of, read_inputs
from metashot.runs.restoring import backbone_of, why_no_pixels
from metashot.utils.contents import Contents, contents_of, refuse_other_contents
from metashot.utils.errors import UserError

_PHOTOS_MEASURED = 16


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


def usual_pixels(settings: RunSettings, data_dir: DataDir) -> UsualPixels:
    """Says what a model gets that leaves its input open: the data set's usual size, unless its photos are larger."""
    source = settings.source

    @cache
    def size() -> int:
        if settings.image_size or source.is_generated or not source.holds_images or source.channels == 1:
            return settings.image_size or source.image_size
        options: dict[str, Any] = settings.data_options | {"class_split": ALL}
        images = read_inputs(settings.dataset, data_dir, **options).files.split(ALL)
        some = images.subset(np.arange(len(images.order)) % max(1, len(images.order) // _PHOTOS_MEASURED) == 0)
        sides = [read_picture(picture, 1, lambda image: min(image.size)) or 0 for picture in source_pictures(some)]
        return USUAL_PHOTO_SIZE if np.median(sides) > source.image_size else source.image_size

    return UsualPixels(size, source.channels, source.inverted, bool(settings.image_size))


def backbone_for(name: Any, settings: RunSettings, data_dir: DataDir) -> Backbone:
    """Opens it at the size of image that the settings ask for."""
    trains = getattr(settings, "trains_backbone", False)
    backbone = open_backbone(name, usual_pixels(settings, data_dir), data_dir, frozen=not trains)
    if trains:
        backbone.check_is_tensorflows("be trained, so add --set=freeze_backbone=true")
    return backbone.at_size(settings.image_size)


def open_backbone(
    name: Any,
    usual: UsualPixels = UsualPixels(),  # noqa: B008
    data_dir: DataDir = None,
    frozen: bool = True,
) -> Backbone:
    """Opens one that comes with weights, by its name or by what `find_backbone` made of that."""
    found = name if isinstance(name, Backbone | Trained) else find_backbone(name, usual)
    if isinstance(found, Trained):
        of_run = backbone_of(found, partial(_own_images, found, data_dir))
        if of_run is None:
            raise UserError(why_no_pixels(found.checkpoint.run))
        found = of_run
    if frozen:
        check_independent_of_batch(found)
    return found


def find_backbone(name: Any, usual: UsualPixels) -> Backbone | Trained:
    """Finds the backbone, or the run that has it."""
    if isinstance(name, keras.Model):
        return own_models.from_model(name, "your Keras model", usual)
    name = str(name)
    if name.startswith(PREFIX):
        return public_backbone(name)
    if name.startswith(SHIPPED):
        return open_trained(name, flag="backbone")
    path = Path(name).expanduser()
    if is_onnx(name) and not path.is_dir():
        onnx_name = OnnxName.parse(name)
        refuse_other_contents(onnx_name.path, "ONNX model", Contents.ONNX_MODEL)
        if not onnx_name.path.exists():
            raise UserError(f"The backbone {onnx_name.path} does not exist. Check its name.")
        return own_models.from_onnx(onnx_name, usual)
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
    usable = Contents.RUN, Contents.CHECKPOINT, Contents.BACKBONE, Contents.KERAS_MODEL
    refuse_other_contents(path, "backbone", *usable)
    contents = contents_of(path)
    if contents is Contents.FOLDER and (path / BACKBONE_FILE).is_file():
        return Backbone.load(path / BACKBONE_FILE)
    if contents is Contents.KERAS_MODEL:
        return own_models.from_file(path, usual)
    if contents is Contents.BACKBONE:
        return Backbone.load(path)
    return open_trained(name, flag="backbone")
