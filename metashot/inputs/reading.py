"""Reads resolved data, and turns it into the rows that a model takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from metashot.data.catalogue import SOURCES, dataset_name, load_dataset
from metashot.data.caveats import Caveat
from metashot.data.extraction import Unchanged, extracted
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.leaks import Seen, choice_caveats, leak_caveats
from metashot.data.pixels.decoding import PixelFormat
from metashot.data.spec import DataSpec
from metashot.inputs.resolving import resolve_data
from metashot.presets.method_settings import PretrainSettings
from metashot.presets.settings import RunSettings, Settings
from metashot.runs import upgrade
from metashot.runs.folder import BACKBONE_FILE, Trained
from metashot.utils.errors import UserError

if TYPE_CHECKING:  # `prepare` needs no TensorFlow unless there is a backbone
    from metashot.backbones.backbone import Backbone

_MOST_BASE_ROWS, _SAMPLE_ROWS = 6_400, 256


@dataclass(frozen=True, eq=False)
class Inputs:
    files: Dataset  # as they were read
    spec: DataSpec
    backbone: "Backbone | None" = None  # a pre-trained one
    pixels: PixelFormat | None = None  # what a network that trains takes, if it is not the data set's own format

    @property
    def gives_features(self) -> bool:
        return len(self.files.row_shape) == 1 or (self.backbone is not None and self.pixels is None)

    def rows(self, split: LabelledSet) -> LabelledSet:
        """Returns the same tasks, as the model takes them. A frozen backbone's features are computed once."""
        extractor = Unchanged(self.pixels) if self.pixels else self.backbone
        return extracted(split, extractor) if extractor else split

    def _extractor_caveats(self, split: str) -> list[Caveat]:
        """Marks a backbone, or whatever made stored features, that has seen the classes of this split."""
        seen = self.backbone.history.seen if self.backbone else self.files.extractor_saw
        is_of_features = len(self.files.row_shape) == 1 and not self.files.recipe
        if seen is None and is_of_features and split != "test":  # an extractor is seldom kept from the others
            seen = Seen(None)
        if seen is None:
            return []
        scored = self.files.split(split)
        return leak_caveats(seen, scored, split, "extractor") + choice_caveats(seen, scored, split, "extractor")

    def described(self, split: str = "test") -> Dataset:
        """Returns the files, with what must be said of the backbone when `split` is scored."""
        caveats = [*self.files.caveats, *(self.backbone.history.caveats if self.backbone else ())]
        caveats += self._extractor_caveats(split) if split in self.files.splits else []
        backbone = self.backbone.provenance() if self.backbone else None
        return replace(self.files, caveats=list(dict.fromkeys(upgrade.with_kinds(caveats))), backbone=backbone)

    @cached_property
    def dataset(self) -> Dataset:
        return replace(self.described(), splits={name: self.rows(split) for name, split in self.files.splits.items()})

    def base(self, whole: bool) -> LabelledSet | None:
        """Returns the training classes, for a head's statistics.

        Unless `whole`, a backbone sees only a few thousand rows.
        """
        if self.spec.all_way:  # its train part has the scored classes, of which a task may see only its support
            return None
        train = self.files.splits.get("train")
        if train and self.backbone and not whole and len(train.order) > _MOST_BASE_ROWS:
            train = train.subset(train.spread(max(1, _MOST_BASE_ROWS // len(train.classes))))
        return train and self.rows(train)

    def sample(self, pixels: PixelFormat) -> np.ndarray:
        """Returns a few images from all over the first split, for batch statistics."""
        split = next(iter(self.files.splits.values()))
        some = split.subset(
            np.isin(np.arange(len(split.order)), np.linspace(0, len(split.order) - 1, _SAMPLE_ROWS) // 1)
        )
        if some.rows.shape[1:] != (pixels.size, pixels.size, pixels.channels):
            some = extracted(some, Unchanged(pixels))
        return np.asarray(some.rows[some.order])

    def attachments(self) -> dict[str, Callable[[Path], None]]:
        """Returns what a run folder needs to see pixels later: the backbone under its features, if that is at hand."""
        from metashot.backbones.backbone import Backbone

        if self.backbone:
            return {BACKBONE_FILE: self.backbone.save}
        beside = self.files.folder and self.files.folder / BACKBONE_FILE
        return {BACKBONE_FILE: lambda path: Backbone.load(beside).save(path)} if beside and beside.is_file() else {}


def read_inputs(spec: DataSpec, backbone: "Backbone | None" = None, pixels: PixelFormat | None = None) -> Inputs:
    """Reads rows that are images in the format `pixels`; or else a `backbone`'s features; or else as they lie."""
    source = SOURCES[spec.name]
    if (backbone or pixels) and not source.holds_images:
        raise UserError(f"{spec.name} holds features, and this model takes images. Choose a data set of images.")
    size = spec.image_size
    if backbone:  # it reads the source files itself. This copy only orders and fingerprints them
        size = backbone.pixels.size if source.is_generated else 0
    elif pixels:
        size = pixels.size
        pixels = None if pixels.channels == source.channels == 1 or pixels == source.pixels(pixels.size) else pixels
    return Inputs(load_dataset(replace(spec, image_size=size)), spec, backbone, pixels)


def _validation_images(settings: PretrainSettings, spec: DataSpec) -> LabelledSet:
    other = RunSettings(dataset=dataset_name(settings.validate_on), image_size=settings.image_size)
    if not other.source.holds_images:
        raise UserError(f"validate_on is {other.dataset}, which holds features. Name a data set of images.")
    return read_inputs(resolve_data(other, spec.root)).files.split("val")


def _pretraining_inputs(settings: PretrainSettings, spec: DataSpec) -> Inputs:
    if not settings.source.holds_images:
        raise UserError(f"{settings.dataset} holds features, and pre-training takes images.")
    inputs = read_inputs(spec)
    inputs.files.split("train")
    splits = {name: split for name, split in inputs.files.splits.items() if name != "test"}
    if settings.validate_on:
        splits["val"] = _validation_images(settings, spec)
    return replace(inputs, files=replace(inputs.files, splits=splits, lists_classes=True))


def training_inputs(settings: RunSettings, spec: DataSpec, backbone: "Backbone | None") -> Inputs:
    """Reads the data as a run takes it. `backbone` is the pre-trained one that its settings name, opened."""
    if isinstance(settings, PretrainSettings):
        return _pretraining_inputs(settings, spec)
    assert isinstance(settings, Settings)
    return read_inputs(spec, backbone, backbone.pixels if backbone and settings.trains_backbone else None)


def inputs_of(trained: Trained, spec: DataSpec) -> Inputs:
    """Reads a run's own data, under its stored backbone."""
    from metashot.runs.restoring import stored_backbone

    run = trained.checkpoint.run
    return training_inputs(run.settings, spec, stored_backbone(trained) if run.data.get("backbone") else None)
