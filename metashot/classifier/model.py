"""What a classifier is built on: a backbone under logistic regression, or a run that can see pixels."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import tensorflow as tf

from metashot.backbones.backbone import FILE_NAME, Backbone
from metashot.backbones.naming import open_backbone
from metashot.backbones.public import PREFIX
from metashot.classifier.heads import Adapting, Head, Logistic
from metashot.configs.image_settings import PixelSettings, RamlSettings
from metashot.configs.limits import MAX_WAY
from metashot.configs.presets import PRESETS
from metashot.configs.settings import Settings
from metashot.data.errors import DataError
from metashot.data.features import LEO_ORIGIN
from metashot.data.images.decoding import PixelFormat
from metashot.errors import UserError
from metashot.learners.base import Learner
from metashot.learners.registry import build_learner
from metashot.training.checkpoint import Checkpoint, Run
from metashot.training.run_folder import Trained, open_trained

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
# Chosen on validation tasks. The weaker the network, the less the same margin proves.
_DEFAULT_GAIN, _PUBLIC_GAIN, _OWN_GAIN = 6.1, 5.5, 1.8
_MOST_PHOTOS, _MOST_PHOTOS_FOR_A_RUN = 20_000, 1_000  # a run's learner takes them all in one batch


@dataclass(frozen=True, eq=False)
class Model:
    backbone: Backbone | None  # None if the learner takes pixels
    source: Logistic | Checkpoint  # of the head

    @cached_property
    def learner(self) -> Learner | None:
        if isinstance(self.source, Logistic):
            return None
        run = self.source.run
        assert isinstance(run.settings, Settings)
        learner = build_learner(replace(run.settings, inductive=True), tuple(run.data["row_shape"]))
        self.source.restore("weights", learner.variables)
        return learner

    @property
    def head(self) -> Head:
        if isinstance(self.source, Logistic):
            return self.source
        assert self.learner
        return Adapting(self.learner)

    @property
    def pixels(self) -> PixelFormat:
        if self.backbone:
            return self.backbone.pixels
        assert isinstance(self.source, Checkpoint)
        size, _, channels = self.source.run.data["row_shape"]
        return PixelFormat(size, channels, inverted=self.source.run.settings.dataset == "omniglot")

    def rows(self, pixels: tf.Tensor) -> tf.Tensor:
        return self.backbone.extract(pixels) if self.backbone else pixels

    def __str__(self) -> str:
        head = "logistic regression"
        if isinstance(self.source, Checkpoint):
            head = f"{self.source.run.preset} (step {self.source.progress.step})"
        return f"{head} on {self.backbone or f'images of {self.pixels.size} pixels'}"

    @property
    def caveats(self) -> list[str]:
        """Those of the model itself. What a benchmark's test classes leak is no concern here."""
        caveats = list(self.backbone.history.caveats) if self.backbone else []
        if isinstance(self.source, Checkpoint):
            run = self.source.run
            caveats += run.shortfall(self.source.progress.step, PRESETS.get(run.preset, run.settings))
        return caveats

    def check_support(self, classes: int, photos: int) -> None:
        settings = self.source.run.settings if isinstance(self.source, Checkpoint) else None
        if isinstance(settings, Settings) and settings.fixed_way and classes != settings.way:
            raise UserError(
                f"The support has {classes} classes, but this run's output layer has one unit for each of the "
                f"{settings.way} that it was trained to tell apart. Train with --set=way={classes}, or omit --ckpt."
            )
        most = _MOST_PHOTOS_FOR_A_RUN if settings else _MOST_PHOTOS
        if classes > MAX_WAY or photos > most:
            raise DataError(
                f"The support has {photos:,} photos of {classes:,} classes, past this model's limit of {most:,} "
                f"photos and {MAX_WAY:,} classes. Use fewer."
            )


def _why_no_backbone(run: Run) -> str:
    if isinstance(run.settings, RamlSettings):
        return f"its {FILE_NAME} is missing. Put that back in the run folder"
    if run.data["origin"] == LEO_ORIGIN:
        cause = "it was trained on LEO's embeddings, whose extractor was never released"
    else:
        cause = f"it was trained on features whose extractor it does not hold ({run.data['origin']}); "
        cause += "LEO's, for one, was never released"
    return f"{cause}. Train on features from `metashot embed`, or leave --ckpt out"


def _runs_backbone(trained: Trained, ckpt: Path) -> Backbone:
    run, path = trained.checkpoint.run, trained.folder / FILE_NAME
    if not path.is_file():
        raise UserError(f"--ckpt: {ckpt} cannot see pixels: {_why_no_backbone(run)}.")
    backbone, stated = Backbone.load(path), run.data.get("backbone")
    if not (backbone.digest == stated["digest"] if stated else str(backbone) == run.data["origin"]):
        raise UserError(f"{path} is not the backbone that {ckpt} was trained on. Put the run's own file back.")
    return backbone


def open_model(backbone: str | None, ckpt: Path | None) -> Model:
    if backbone and ckpt:
        raise UserError("Give --backbone or --ckpt, not both: a run has its own backbone.")
    if ckpt is None:
        opened = open_backbone(backbone or DEFAULT_BACKBONE)
        name = opened.history.name
        gain = _DEFAULT_GAIN if name == DEFAULT_BACKBONE else _PUBLIC_GAIN if name.startswith(PREFIX) else _OWN_GAIN
        return Model(opened, Logistic(gain))
    trained = open_trained(ckpt)
    checkpoint = trained.checkpoint
    if not isinstance(checkpoint.run.settings, Settings):
        raise UserError(f"--ckpt: {ckpt} is a pre-training run, which has no learner. Use --backbone={ckpt}.")
    takes_pixels = isinstance(checkpoint.run.settings, PixelSettings)
    weights = {name: array for name, array in checkpoint.arrays.items() if name.startswith("weights/")}
    return Model(None if takes_pixels else _runs_backbone(trained, ckpt), replace(checkpoint, arrays=weights))
