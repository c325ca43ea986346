"""What can be had from a trained run: its learner, the pixels that it takes, and its backbone."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from metashot.backbones.backbone import Backbone, History
from metashot.data.caveats import Caveat, Kind, caveats_from_json
from metashot.data.features import LEO_ORIGIN
from metashot.data.leaks import Seen, together
from metashot.data.pixels.decoding import PixelFormat
from metashot.methods.base import Learner
from metashot.methods.catalogue import METHODS, build_learner
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.models.backbones.hub import weights_of
from metashot.models.variables import SEED_STATE
from metashot.presets.catalogue import PRETRAINING_PRESETS
from metashot.presets.method_settings import PretrainSettings
from metashot.presets.overrides import differences
from metashot.presets.settings import RunSettings, Settings
from metashot.runs.checkpoint import PRETRAINING_OUTPUT, Checkpoint, Run
from metashot.runs.folder import BACKBONE_FILE, SHIPPED, Trained, open_trained
from metashot.utils.errors import UserError
from metashot.utils.flags import Change
from metashot.utils.reuse import users_code


def pixels_of(run: Run) -> PixelFormat:
    """Gives the pixel format of a run whose rows are images."""
    size, _, channels = run.data["row_shape"]
    return PixelFormat(size, channels, run.settings.source.inverted)


def _shipped_pretraining(name: str) -> Trained | None:
    """Opens a shipped pre-training.

    Only such a model is a whole backbone by itself, so that the shipped models on it need no copy.
    """
    shipped = open_trained(name) if name.startswith(SHIPPED) else None
    return shipped if shipped and isinstance(shipped.checkpoint.run.settings, PretrainSettings) else None


def stored_backbone(trained: Trained) -> Backbone | None:
    """Opens the pre-trained backbone that the run stands on or started from, or that of the features it was given."""
    if not trained.is_run:
        return trained.backbone
    run, path = trained.checkpoint.run, trained.folder / BACKBONE_FILE
    named, stated = getattr(run.settings, "backbone", ""), run.data.get("backbone")
    if path.is_file() and (stated or not run.settings.source.holds_images):
        backbone = Backbone.load(path)
    elif shipped := _shipped_pretraining(named):
        backbone = _pretrained(shipped).at_size(run.settings.image_size)  # its weights may be newer than the run's
    elif stated:
        backbone = None
    else:
        return None
    if backbone and (backbone.digest == stated["digest"] if stated else str(backbone) == run.data["origin"]):
        return backbone
    if path.is_file():
        raise UserError(f"{path} is not the backbone that its run was trained on. Put the run's own file back.")
    raise UserError(f"{trained.checkpoint.path}: its {BACKBONE_FILE} is missing. Put that back in the run folder.")


def why_no_pixels(run: Run) -> str:
    if run.data["origin"] == LEO_ORIGIN:
        cause = "it was trained on LEO's embeddings, whose extractor was never released"
    else:
        cause = f"it was trained on features whose extractor it does not hold ({run.data['origin']})"
    return f"{run.preset} cannot see pixels: {cause}. Train it on images, with {Change('backbone', '…')}"


def restored_learner(checkpoint: Checkpoint, backbone: Backbone | None, **changes: object) -> Learner:
    """Builds the learner on the run's stored `backbone`, and restores its weights."""
    settings = replace(checkpoint.run.settings, **changes)  # type: ignore[arg-type]
    assert isinstance(settings, Settings)
    learner = build_learner(settings, tuple(checkpoint.run.data["row_shape"]), backbone.build if backbone else None)
    checkpoint.restore("weights", learner.variables)
    return learner


def _history(trained: Trained, seen: Seen, caveats: list[Caveat]) -> History:
    name, revision = trained.checkpoint.run.preset, f"step {trained.checkpoint.progress.step}"
    return History(name, revision, seen.classes, caveats, seen.images, seen.chosen_on, seen.chosen_images)


def _pretrained(trained: Trained) -> Backbone:
    checkpoint, run = trained.checkpoint, trained.checkpoint.run
    settings = run.settings
    assert isinstance(settings, PretrainSettings)
    if not checkpoint.progress.step:
        raise UserError(f"{trained.folder} has not saved a trained step yet. Let its pre-training go on.")
    caveats = [  # these are not of the data that it will be scored on
        Caveat(Kind.CHANGED_PRETRAINING, f"in pre-training: {one.text}") if one.kind == Kind.NOT_STANDARD else one
        for one in caveats_from_json(run.data)
    ]
    caveats += run.shortfall(trained.progress.step)
    for name, (ours, preset) in differences(settings, PRETRAINING_PRESETS.get(run.preset, settings)).items():
        if name not in (*settings.bookkeeping, "steps", "seed"):
            text = f"pre-trained with {name}={ours}, where {run.preset} has {preset}"
            caveats.append(Caveat(Kind.CHANGED_PRETRAINING, text))
    history = _history(trained, trained.seen, caveats)
    weights = {
        name: array
        for name, array in checkpoint.group("weights").items()
        if not name.startswith(f"{PRETRAINING_OUTPUT}/") and SEED_STATE not in name
    }
    architecture = {"name": settings.architecture, "filters": settings.filters}
    return Backbone(architecture | ({"readout": True} if settings.readout else {}), settings.pixels, history, weights)


def backbone_of(trained: Trained, images: Callable[[PixelFormat], np.ndarray]) -> Backbone | None:
    """Builds the network from pixels to the run's own features.

    One that keeps no batch statistics takes those of `images`.
    """
    checkpoint, run = trained.checkpoint, trained.checkpoint.run
    if not isinstance(run.settings, Settings):
        return _pretrained(trained)
    first = stored_backbone(trained)
    if not run.settings.trains_backbone:
        return first
    pixels = first.pixels if first else pixels_of(run)
    learned = restored_learner(checkpoint, first).learned_backbone(cache(lambda: images(pixels)))
    assert learned
    own = {"name": learned.architecture or run.settings.backbone, "filters": run.settings.filters}
    seen = together([trained.seen, first.history.seen] if first else [trained.seen])
    history = _history(trained, seen, run.shortfall(trained.progress.step) if trained.is_run else [])
    architecture = {name: value for name, value in first.architecture.items() if name != "is_new"} if first else own
    return Backbone(architecture, pixels, history, weights_of(learned.network))


def code_behind(settings: RunSettings, backbone: Backbone | None) -> list[str]:
    """Digests of the user's own classes that a run with these settings is made of."""
    architecture = ARCHITECTURES.get(getattr(settings, "backbone", "") or getattr(settings, "architecture", ""))
    return users_code([METHODS.get(settings.method), type(architecture)]) + (backbone.users_code if backbone else [])
