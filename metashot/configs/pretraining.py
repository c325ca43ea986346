"""The settings and presets of supervised pre-training."""

from dataclasses import dataclass, replace
from typing import ClassVar

from metashot.configs.limits import IMAGE_SIZES, within
from metashot.configs.settings import AdamSettings


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(AdamSettings):
    """`way`, `shot` and `query` shape the validation tasks."""

    method: ClassVar[str] = "pretrain"
    unit: ClassVar[str] = "images"

    dataset: str = "imagenet900"
    image_size: int = within(84, *IMAGE_SIZES)
    flip: bool = True
    crop_area: float = within(0.0, 0, 1)  # the least share of an image that a random crop keeps; 0 shifts it instead
    jitter: float = within(0.0, 0, 1)  # the most by which brightness, contrast and saturation change
    architecture: str = "resnet50"
    dropout: float = within(0.2, 0, 0.99)
    l2: float = within(1e-5, 0)
    cosine_scale: float = within(0.0, 0)  # if not 0, a logit is this times the cosine of centred features to a class

    steps: int = within(60_000, 1)
    batch_size: int = within(256, 2, 4096)
    learning_rate: float = within(1e-3, 0)
    decay_every: int = within(30_000, 1)
    decay_factor: float = within(0.1, 0, 1)
    weight_decay: float = within(0.0, 0, 1)
    clip_value: float = within(0.0, 0)
    clip_norm: float = within(0.0, 0)
    validate_every: int = within(2_000, 1)

    @property
    def summary(self) -> str:
        return self.architecture


_conv4 = PretrainSettings(
    architecture="conv4", dataset="mini", steps=6_000, batch_size=64, decay_every=5_000, validate_every=250
)
# An `l2` of 2.5e-4 is the usual weight decay of 5e-4, on the kernels.
_by_sgd = replace(_conv4, optimizer="sgd", l2=2.5e-4, dropout=0.0, decay_factor=1.0, validate_every=2_000)

PRETRAINING_PRESETS: dict[str, PretrainSettings] = {
    "resnet50_imagenet900": PretrainSettings(),
    "resnet50_places2": PretrainSettings(dataset="places2"),
    "wrn28_mini": PretrainSettings(
        architecture="wrn28", filters=160, dataset="mini", steps=30_000, batch_size=128, decay_every=12_000
    ),
    # RFS's recipe of 100 epochs, with a cosine in place of its stairs.
    "resnet12_mini": replace(
        _by_sgd, architecture="resnet12", learning_rate=0.05, jitter=0.4, steps=60_000, anneal_steps=60_000
    ),
    "conv4_mini": _conv4,
    # SimpleShot's recipe, shortened from 90 epochs to 16: so with smaller batches and milder crops.
    "conv4_mini_cpu": replace(
        _by_sgd, learning_rate=0.02, crop_area=0.5, batch_size=32, steps=18_000, anneal_steps=18_000
    ),
    "conv4_mini_cosine": replace(
        _conv4,
        cosine_scale=10.0,
        learning_rate=2e-3,
        decay_factor=1.0,
        steps=9_000,
        anneal_steps=9_000,
        validate_every=1_000,
    ),
    "conv4_glyphs": replace(
        _conv4, dataset="glyphs", image_size=32, filters=32, flip=False, steps=300, decay_every=250, validate_every=100
    ),
    "conv4_folder": replace(_conv4, dataset="folder"),
}
