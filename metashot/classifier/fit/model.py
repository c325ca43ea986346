"""What a classifier is built on: a backbone under a head, or a run that can see pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.backbones.backbone import Backbone
from metashot.backbones.public import ACCURATE, DEFAULT
from metashot.backbones.text import check_has_text_tower
from metashot.classifier.fit.heads import NAMED, Fitter, HeadChoice, head_for
from metashot.classifier.fit.naming import Naming
from metashot.data.lists.photo_folders import Listing
from metashot.data.pixels.decoding import PixelFormat, depth_of_set
from metashot.heads.named import NamedHead
from metashot.heads.predictor import check_inductive
from metashot.inputs.backbones import open_backbone
from metashot.methods.base import Learner
from metashot.methods.catalogue import has_fixed_way
from metashot.presets.limits import MAX_WAY
from metashot.presets.settings import Settings
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.folder import open_trained
from metashot.runs.restoring import pixels_of, restored_learner, stored_backbone, why_no_pixels
from metashot.utils.errors import DataError, UserError
from metashot.utils.flags import Change, Flag
from metashot.utils.outputs import PathLike

_MOST_PHOTOS, _MOST_PHOTOS_FOR_A_RUN = 20_000, 1_000  # a run's learner takes them all in one batch


@dataclass(frozen=True, eq=False)
class Model:
    backbone: Backbone | None  # a pre-trained one
    source: HeadChoice | Checkpoint
    bits: int = 0  # the depth that its support photos share, where they have more than 8 bits and do not say
    sees_centre: bool = False  # whether it is shown a photo's centre as well as the whole
    naming: Naming | None = None  # where its head takes the classes' names

    @property
    def name_vectors(self) -> np.ndarray | None:
        return self.naming.vectors if self.naming else None

    def with_words(self, file: PathLike | None, classes: Sequence[object]) -> "Model":
        """Takes a user's words for the classes. It is meant to refuse before any photo is read."""
        if file and not self.naming:
            raise UserError(f"{Flag('class_names')} would have no effect. Add {Flag('use_names')}, or leave it out.")
        path = Path(file).expanduser() if file else None
        return replace(self, naming=self.naming and self.naming.with_words(path, list(map(str, classes))))

    def for_photos(self, listings: Sequence[Listing]) -> "Model":
        return replace(self, bits=self.bits or depth_of_set([one for listing in listings for one in listing.pictures]))

    @cached_property
    def learner(self) -> Learner | None:
        if isinstance(self.source, HeadChoice):
            return None
        learner = restored_learner(self.source, self.backbone, inductive=True)
        check_inductive(learner, Flag("ckpt"))
        return learner

    @cached_property
    def head(self) -> Fitter:
        if isinstance(self.source, HeadChoice):
            choice = self.source
            return Fitter(choice.head(), choice.gain, choice.gain_decay, choice.gain_spread, self.name_vectors)
        assert self.learner
        return Fitter(self.learner)

    @property
    def embeds(self) -> bool:
        """Whether its rows are a frozen backbone's features. Otherwise its learner takes pixels."""
        return isinstance(self.source, HeadChoice) or len(self.source.run.data["row_shape"]) == 1

    @property
    def pixels(self) -> PixelFormat:
        if self.backbone:
            return self.backbone.pixels
        assert isinstance(self.source, Checkpoint)
        return pixels_of(self.source.run)

    def rows(self, views: tf.Tensor) -> tf.Tensor:
        """Returns one photo's row, with a batch axis."""
        if not (self.backbone and self.embeds):
            return views
        features = self.backbone.extract(views)
        return tf.reduce_mean(features, 0, keepdims=True) if self.sees_centre else features

    def __str__(self) -> str:
        if isinstance(self.source, Checkpoint):
            head = f"{self.source.run.preset} (step {self.source.progress.step})"
        else:
            head = f"the {self.source.method} head"
        return f"{head} on {self.backbone or f'images of {self.pixels.size} pixels'}"

    @property
    def caveats(self) -> list[str]:
        """The caveats of the model itself. What a benchmark's test classes leak is no concern here."""
        caveats = list(self.backbone.history.caveats) if self.backbone else []
        if isinstance(self.source, Checkpoint):
            caveats += self.source.run.shortfall(self.source.progress.step)
        return [caveat.text for caveat in caveats]

    def check_can_be_exported(self) -> None:
        if self.backbone:
            self.backbone.check_is_tensorflows("be exported")

    def check_support(self, classes: int, photos: int) -> None:
        settings = self.source.run.settings if isinstance(self.source, Checkpoint) else None
        if settings and has_fixed_way(settings) and classes != settings.way:
            raise UserError(
                f"The support has {classes} classes, but this run's output layer has one unit for each of the "
                f"{settings.way} that it was trained to tell apart. Train with {Change('way', classes)}, or omit "
                f"{Flag('ckpt')}."
            )
        self.check_size(classes, photos)

    def check_size(self, classes: int, photos: int) -> None:
        most = _MOST_PHOTOS_FOR_A_RUN if isinstance(self.source, Checkpoint) else _MOST_PHOTOS
        if classes > MAX_WAY or photos > most:
            raise DataError(
                f"The support has {photos:,} photos of {classes:,} classes, past this model's limit of {most:,} "
                f"photos and {MAX_WAY:,} classes. Use fewer."
            )


def _framed(model: Model, whole_frame: bool) -> Model:
    """Gives a backbone that was made for a central crop the whole photo, and the centre beside it."""
    backbone = model.backbone
    if not (whole_frame and backbone and backbone.pixels.framing.fraction):
        return model
    squeezing = backbone.pixels._replace(crop=backbone.pixels.framing._replace(fraction=None))
    return replace(model, backbone=replace(backbone, pixels=squeezing), sees_centre=model.embeds)


def open_model(
    backbone: Any, ckpt: PathLike | None, method: str | None = None, whole_frame: bool = True, use_names: bool = False
) -> Model:
    takes_names = bool(method) and isinstance(HeadChoice(method or "").head(), NamedHead)  # a wrong name stops here
    if use_names and (ckpt or (method and not takes_names)):
        other = Flag("ckpt") if ckpt else Flag("method", method)
        raise UserError(f"{Flag('use_names')} has a head of its own, which takes the names. Leave {other} out.")
    if backbone is not None and ckpt:
        raise UserError(f"Give {Flag('backbone')} or {Flag('ckpt')}, not both: a run has its own backbone.")
    if method and ckpt:
        raise UserError(
            f"Give {Flag('method')} or {Flag('ckpt')}, not both. For a head on a run's features, give the run as "
            f"{Flag('backbone')}."
        )
    if use_names or takes_names:
        opened = open_backbone(ACCURATE if backbone is None else backbone)
        check_has_text_tower(opened, method or Flag("use_names"))
        return Model(opened, head_for(opened.history.name, method or NAMED), naming=Naming())
    if not ckpt:
        opened = open_backbone(DEFAULT if backbone is None else backbone)
        return _framed(Model(opened, head_for(opened.history.name, method)), whole_frame)
    trained = open_trained(ckpt)
    checkpoint, run = trained.checkpoint, trained.checkpoint.run
    if not isinstance(run.settings, Settings):
        raise UserError(
            f"{Flag('ckpt')}: {ckpt} is a pre-training run, which has no learner. Use {Flag('backbone', ckpt)}."
        )
    stored = stored_backbone(trained)
    if not stored and len(run.data["row_shape"]) == 1:
        raise UserError(f"{Flag('ckpt')}: {why_no_pixels(run)}")
    weights = {name: array for name, array in checkpoint.arrays.items() if name.startswith("weights/")}
    return _framed(Model(stored, replace(checkpoint, arrays=weights)), whole_frame)
