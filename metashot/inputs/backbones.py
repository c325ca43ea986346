"""From what a user calls a backbone to the backbone."""

from dataclasses import replace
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
from metashot.data.catalogue import SOURCES, why_missing
from metashot.data.extraction import source_pictures
from metashot.data.labelled import ALL
from metashot.data.locations import default_data_root
from metashot.data.pixels.decoding import PixelFormat, read_picture
from metashot.data.spec import DataSpec
from metashot.inputs.reading import inputs_of, read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.presets.settings import RunSettings
from metashot.runs.folder import BACKBONE_FILE, SHIPPED, Trained, open_trained
from metashot.runs.restoring import backbone_of, why_no_pixels
from metashot.utils.contents import Contents, contents_of, refuse_other_contents
from metashot.utils.errors import UserError
from metashot.utils.flags import Change

_PHOTOS_MEASURED = 16


def _own_images(trained: Trained, beside: DataSpec | None, pixels: PixelFormat) -> np.ndarray:
    """Samples a run's training images. A gradient learner keeps no batch statistics, so a backbone takes theirs."""
    run = trained.run
    roots = [run.data_dir, beside and beside.root, None if run.settings.source.needs_data_dir else default_data_root()]
    specs = [replace(resolve_data(run.settings, root, run), downloads=False) for root in roots if root]
    found = next((spec for spec in specs if not why_missing(spec)), None)
    if not found:
        tried = " or ".join(dict.fromkeys(str(spec.root) for spec in specs))
        raise UserError(
            f"As a backbone, {run.preset} takes its batch statistics from {run.settings.dataset}, which is not in "
            f"{tried}. Put it there, by `metashot prepare --config={run.preset}`, or name another."
        )
    return inputs_of(trained, found).sample(pixels)


def usual_pixels(spec: DataSpec) -> UsualPixels:
    """Says what a model gets that leaves its input open: the data set's usual size, unless its photos are larger."""
    source = SOURCES[spec.name]

    @cache
    def size() -> int:
        if spec.image_size or source.is_generated or not source.holds_images or source.channels == 1:
            return spec.image_size or source.image_size
        images = read_inputs(replace(spec, class_split=ALL, given_split=None, all_way=False)).files.split(ALL)
        some = images.subset(np.arange(len(images.order)) % max(1, len(images.order) // _PHOTOS_MEASURED) == 0)
        sides = [read_picture(picture, 1, lambda image: min(image.size)) or 0 for picture in source_pictures(some)]
        return USUAL_PHOTO_SIZE if np.median(sides) > source.image_size else source.image_size

    return UsualPixels(size, source.channels, source.inverted, bool(spec.image_size))


def backbone_for(name: Any, settings: RunSettings, spec: DataSpec) -> Backbone:
    """Opens it at the size of image that the settings ask for."""
    trains = getattr(settings, "trains_backbone", False)
    backbone = open_backbone(name, usual_pixels(spec), spec, frozen=not trains)
    if trains:
        backbone.check_is_tensorflows(f"be trained, so add {Change('freeze_backbone', 'true')}")
    return backbone.at_size(settings.image_size)


def open_backbone(
    name: Any,
    usual: UsualPixels = UsualPixels(),  # noqa: B008
    beside: DataSpec | None = None,  # near which a run's own images may lie
    frozen: bool = True,
) -> Backbone:
    """Opens one that comes with weights, by its name or by what `find_backbone` made of that."""
    found = name if isinstance(name, Backbone | Trained) else find_backbone(name, usual)
    if isinstance(found, Trained):
        of_run = backbone_of(found, partial(_own_images, found, beside))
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
            f"{Change('freeze_backbone', 'false')}; or name a trained one, such as a run, {SHIPPED}conv4_mini or "
            f"{PREFIX}NAME."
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
