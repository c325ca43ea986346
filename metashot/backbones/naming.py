"""From what a user calls a backbone to the backbone."""

from pathlib import Path

from metashot.backbones.backbone import FILE_NAME, Backbone, History
from metashot.backbones.public import PREFIX, public_backbone
from metashot.configs.image_settings import PretrainSettings
from metashot.configs.overrides import differences
from metashot.configs.presets import PRETRAINING_PRESETS
from metashot.data.images.decoding import PixelFormat
from metashot.errors import UserError
from metashot.training.pretraining import HEAD
from metashot.training.run_folder import Trained, open_trained


def _pretrained(trained: Trained, path: Path) -> Backbone:
    checkpoint, run = trained.checkpoint, trained.checkpoint.run
    settings = run.settings
    if not isinstance(settings, PretrainSettings):
        raise UserError(f"{path} is a run of {run.preset}, not of pre-training. Name a run of `metashot pretrain`.")
    if not checkpoint.progress.step:
        raise UserError(f"{path} has not saved a trained step yet. Let its pre-training go on.")
    full = PRETRAINING_PRESETS.get(run.preset, settings)
    caveats = [*run.data["caveats"], *run.shortfall(trained.progress.step, full, "short pre-training")]
    caveats += [
        f"pre-trained with {name}={ours}, where {run.preset} has {preset}"
        for name, (ours, preset) in differences(settings, full).items()
        if name not in (*settings.bookkeeping, "steps", "seed")
    ]
    history = History(
        run.preset, f"step {checkpoint.progress.step}", run.data["splits"]["train"]["class_names"], caveats
    )
    weights = {
        name.removeprefix("weights/"): array
        for name, array in checkpoint.arrays.items()
        if name.startswith("weights/") and not name.startswith(f"weights/{HEAD}/")
    }
    pixels = PixelFormat(settings.image_size, run.data["row_shape"][-1], inverted=settings.dataset == "omniglot")
    return Backbone({"name": settings.architecture, "filters": settings.filters}, pixels, history, weights)


def open_backbone(name: str) -> Backbone:
    """hf://NAME; a pre-training run or one of its checkpoints; or a backbone.npz, or a folder that holds one."""
    if name.startswith(PREFIX):
        return public_backbone(name)
    path = Path(name).expanduser()
    if not path.exists():
        hint = f" A public model is named {PREFIX}{name}." if name.count("/") == 1 and not path.parent.exists() else ""
        raise UserError(f"The backbone {path} does not exist. Name a run folder of `metashot pretrain`.{hint}")
    if (path / FILE_NAME).is_file():
        return Backbone.load(path / FILE_NAME)
    if path.is_file() and Backbone.is_stored_in(path):
        return Backbone.load(path)
    return _pretrained(open_trained(path, flag="backbone"), path)
