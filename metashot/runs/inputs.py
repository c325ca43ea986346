"""From settings to data: finding it, and turning it into the rows that a model takes."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from metashot.data.catalogue import SOURCES, dataset_name, load_dataset
from metashot.data.caveats import Caveat
from metashot.data.extraction import Unchanged, extracted
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.leaks import Seen, choice_caveats, leak_caveats
from metashot.data.locations import default_data_root
from metashot.data.pixels.decoding import PixelFormat
from metashot.presets.method_settings import PretrainSettings
from metashot.presets.settings import RunSettings, Settings
from metashot.runs import upgrade
from metashot.runs.checkpoint import Run
from metashot.runs.folder import BACKBONE_FILE, Trained
from metashot.utils.errors import UserError

if TYPE_CHECKING:  # `prepare` needs no TensorFlow unless there is a backbone
    from metashot.backbones.backbone import Backbone

DataDir = str | os.PathLike[str] | None
_MOST_BASE_ROWS, _SAMPLE_ROWS = 6_400, 256


@dataclass(frozen=True, eq=False)
class Inputs:
    files: Dataset  # as they were read
    root: Path
    backbone: "Backbone | None" = None  # a pre-trained one
    pixels: PixelFormat | None = None  # what a network that trains takes, if it is not the data set's own format

    @property
    def gives_features(self) -> bool:
        return len(self.files.row_shape) == 1 or (self.backbone is not None and self.pixels is None)

    def rows(self, split: LabelledSet) -> LabelledSet:
        """The same tasks, as the model takes them. A frozen backbone's features are computed once."""
        extractor = Unchanged(self.pixels) if self.pixels else self.backbone
        return extracted(split, extractor) if extractor else split

    def _extractor_caveats(self, split: str) -> list[Caveat]:
        """Whether a backbone, or whatever made stored features, has seen the classes of this split."""
        seen = self.backbone.history.seen if self.backbone else self.files.extractor_saw
        is_of_features = len(self.files.row_shape) == 1 and not self.files.recipe
        if seen is None and is_of_features and split != "test":  # an extractor is seldom kept from the others
            seen = Seen(None)
        if seen is None:
            return []
        scored = self.files.split(split)
        return leak_caveats(seen, scored, split, "extractor") + choice_caveats(seen, scored, split, "extractor")

    def described(self, split: str = "test") -> Dataset:
        """The files, with what must be said of the backbone when `split` is scored."""
        caveats = [*self.files.caveats, *(self.backbone.history.caveats if self.backbone else ())]
        caveats += self._extractor_caveats(split) if split in self.files.splits else []
        backbone = self.backbone.provenance() if self.backbone else None
        return replace(self.files, caveats=list(dict.fromkeys(upgrade.with_kinds(caveats))), backbone=backbone)

    @cached_property
    def dataset(self) -> Dataset:
        return replace(self.described(), splits={name: self.rows(split) for name, split in self.files.splits.items()})

    def base(self, whole: bool) -> LabelledSet | None:
        """The training classes, for a head's statistics. Unless `whole`, a backbone sees only a few thousand rows."""
        train = self.files.splits.get("train")
        if train and self.backbone and not whole and len(train.order) > _MOST_BASE_ROWS:
            train = train.subset(train.spread(max(1, _MOST_BASE_ROWS // len(train.classes))))
        return train and self.rows(train)

    def sample(self, pixels: PixelFormat) -> np.ndarray:
        """A few images from all over the first split, for batch statistics."""
        split = next(iter(self.files.splits.values()))
        some = split.subset(
            np.isin(np.arange(len(split.order)), np.linspace(0, len(split.order) - 1, _SAMPLE_ROWS) // 1)
        )
        if some.rows.shape[1:] != (pixels.size, pixels.size, pixels.channels):
            some = extracted(some, Unchanged(pixels))
        return np.asarray(some.rows[some.order])

    def attachments(self) -> dict[str, Callable[[Path], None]]:
        """What a run folder needs to see pixels later: the backbone under its features, if that is at hand."""
        from metashot.backbones.backbone import Backbone

        if self.backbone:
            return {BACKBONE_FILE: self.backbone.save}
        beside = self.files.folder and self.files.folder / BACKBONE_FILE
        return {BACKBONE_FILE: lambda path: Backbone.load(beside).save(path)} if beside and beside.is_file() else {}


def data_root(data_dir: DataDir) -> tuple[Path, bool]:
    """And whether a missing data set is downloaded there on first use."""
    root = Path(data_dir).expanduser().absolute() if data_dir else default_data_root()
    return root, root == default_data_root()


def read_inputs(
    name: str,
    data_dir: DataDir,
    backbone: "Backbone | None" = None,
    pixels: PixelFormat | None = None,
    download_anywhere: bool = False,
    **options: Any,
) -> Inputs:
    """With `pixels`, the rows are images in that format; else a `backbone`'s features; else as they are stored."""
    source, (root, downloads) = SOURCES[name], data_root(data_dir)
    if source.needs_data_dir and not data_dir:
        what = "folder that holds your class folders" if source.holds_images else "file of your features"
        raise UserError(f"--data_dir is missing. Name the {what}.")
    if (backbone or pixels) and not source.holds_images:
        raise UserError(f"{name} holds features, and this model takes images. Choose a data set of images.")
    if backbone:  # it reads the source files itself. This copy only orders and fingerprints them
        options["image_size"] = backbone.pixels.size if source.is_generated else 0
    elif pixels:
        options["image_size"] = pixels.size
        pixels = None if pixels.channels == source.channels == 1 or pixels == source.pixels(pixels.size) else pixels
    return Inputs(load_dataset(name, root, download_anywhere or downloads, **options), root, backbone, pixels)


def _validation_images(settings: PretrainSettings, data_dir: DataDir) -> LabelledSet:
    name = dataset_name(settings.validate_on)
    if not SOURCES[name].holds_images:
        raise UserError(f"validate_on is {name}, which holds features. Name a data set of images.")
    return read_inputs(name, data_dir, image_size=settings.image_size).files.split("val")


def load_inputs(
    settings: RunSettings,
    data_dir: DataDir,
    backbone: "Backbone | None" = None,
    earlier: Run | None = None,
    **options: Any,
) -> Inputs:
    """For training. `backbone` stands for the setting's; `earlier` is the run that is resumed or tested."""
    of_run = {"recorded_split": earlier.recorded_split, "refuses_copies": False} if earlier else {}
    options = settings.data_options | of_run | options
    if isinstance(settings, Settings):
        if settings.backbone and not settings.source.holds_images:
            raise UserError(
                f"{settings.dataset} holds features, which need no backbone. Give the setting backbone an empty value."
            )
        if settings.source.holds_images and not settings.backbone:
            raise UserError(
                f"{settings.method} needs a backbone to turn images into features. Add --set=backbone=NAME, where "
                "NAME is trained://resnet_imagenet900 for ours; hf://timm/resnet50.a1_in1k for a public one, which has "
                "seen ImageNet; or a run such as that of `pretrain_representation.py --config=resnet50_imagenet900`."
            )
        if not backbone and (settings.is_pretrained or (settings.backbone and not settings.trains_backbone)):
            from metashot.runs.backbones import backbone_for

            backbone = backbone_for(settings.backbone, settings, data_dir)
        pixels = backbone.pixels if backbone and settings.trains_backbone else None
        return read_inputs(settings.dataset, data_dir, backbone, pixels, **options)
    assert isinstance(settings, PretrainSettings)
    if not settings.source.holds_images:
        raise UserError(f"{settings.dataset} holds features, and pre-training takes images.")
    inputs = read_inputs(settings.dataset, data_dir, **options)
    inputs.files.split("train")
    splits = {name: split for name, split in inputs.files.splits.items() if name != "test"}
    if settings.validate_on:
        splits["val"] = _validation_images(settings, data_dir)
    return replace(inputs, files=replace(inputs.files, splits=splits, lists_classes=True))


def inputs_of(trained: Trained, data_dir: DataDir = None, **options: Any) -> Inputs:
    """The data that a run was trained on."""
    from metashot.runs.restoring import stored_backbone

    run = trained.checkpoint.run
    backbone = stored_backbone(trained) if run.data.get("backbone") else None
    return load_inputs(run.settings, data_dir or trained.data_dir, backbone, run, **options)
