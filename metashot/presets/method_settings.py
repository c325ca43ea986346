"""The settings that are one method's own, with their limits. The TOML files beside this one have their values."""

from dataclasses import dataclass
from typing import ClassVar

from metashot.data.pixels.decoding import BEST_JPEG_QUALITY, Crop, PixelFormat
from metashot.data.tasks import TaskShape
from metashot.presets.limits import IMAGE_SIZES, MAX_ROWS_A_CLASS, check_annealing, check_image_size, one_of, within
from metashot.presets.settings import AdamSettings, EpisodicSettings, GradientSettings, NetworkSettings, Settings
from metashot.utils.errors import UserError

_CENTRE = Crop(0.875, "bilinear")  # the usual 224 of 256 pixels


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Settings):
    dataset: str = "mini_features"


@dataclass(frozen=True, kw_only=True)
class AwgimSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "awgim"

    encoding: str = one_of("attention", "support_only", "mlp")
    normalize: bool = True
    hidden: int = within(128, 1, 4096)
    heads: int = within(4, 1, 4096)
    dropout: float = within(0.3, 0, 0.99)
    lambda1: float = within(1.0, 0)  # support cross-entropy
    lambda2: float = within(0.001, 0)  # support reconstruction
    lambda3: float = within(0.001, 0)  # query reconstruction

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % self.heads:
            raise UserError(f"hidden={self.hidden} does not divide among heads={self.heads}. Make it a multiple.")

    @property
    def is_transductive(self) -> bool:
        return self.encoding == "attention" and not self.inductive


@dataclass(frozen=True, kw_only=True)
class AwgimPlusSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "awgim_plus"

    steps: int = within(100, 1)
    batch_size: int = within(8, 1, 4096)
    learning_rate: float = within(5e-3, 0)
    validate_every: int = within(20, 1)

    centring: float = within(0.75, 0, 1)  # the share of the training split's mean direction to subtract
    memories: int = within(64, 1, 100_000)  # training classes whose means it keeps, spread evenly if there are more


@dataclass(frozen=True, kw_only=True)
class LeoSettings(FeatureSettings, AdamSettings):
    method: ClassVar[str] = "leo"
    only_in_testing: ClassVar[tuple[str, ...]] = ("balanced",)

    steps: int = within(100_000, 1)
    batch_size: int = within(12, 1, 4096)
    decay_factor: float = within(1.0, 0, 1)
    weight_decay: float = within(0.0, 0, 1)

    latents: int = within(64, 1, 4096)
    latent_steps: int = within(5, 0, 50)
    weight_steps: int = within(5, 0, 50)
    dropout: float = within(0.3, 0, 0.99)
    kl: float = within(0.0, 0)
    encoder_penalty: float = within(0.0, 0)
    l2: float = within(0.0, 0)
    orthogonality: float = within(0.0, 0)
    balanced: bool = True  # whether every class of a support set weighs the same, however many rows it has


@dataclass(frozen=True, kw_only=True)
class CentroidSettings(FeatureSettings):
    method: ClassVar[str] = "centroid"
    is_baseline: ClassVar[bool] = True

    steps: int = within(1, 1)
    batch_size: int = within(1, 1, 4096)


@dataclass(frozen=True, kw_only=True)
class LogisticSettings(CentroidSettings):
    """Step n tries the penalty first_penalty / 10^(n · learning_rate), so the best checkpoint has the best penalty."""

    method: ClassVar[str] = "logistic"

    steps: int = within(8, 1, 100)
    learning_rate: float = within(0.5, 0, 2)
    first_penalty: float = within(100.0, 1e-6)
    validate_every: int = within(1, 1)
    log_every: int = within(1, 1)


@dataclass(frozen=True, kw_only=True)
class MamlSettings(GradientSettings):
    method: ClassVar[str] = "maml"


@dataclass(frozen=True, kw_only=True)
class MetaSgdSettings(GradientSettings):
    """`inner_rate` is where the learned rates start."""

    method: ClassVar[str] = "meta_sgd"

    inner_steps: int = within(1, 1, 50)
    test_inner_steps: int = within(0, 0, 10_000)


@dataclass(frozen=True, kw_only=True)
class RamlSettings(MetaSgdSettings):
    method: ClassVar[str] = "raml"
    prefers_frozen: ClassVar[bool] = True

    backbone: str = ""
    image_size: int = 0
    neck: str = one_of("gate", "none", "conv")
    learn_rates: bool = True  # Meta-SGD; otherwise MAML


@dataclass(frozen=True, kw_only=True)
class ReptileSettings(NetworkSettings):
    method: ClassVar[str] = "reptile"
    only_in_testing: ClassVar[tuple[str, ...]] = ("test_inner_steps", "test_inner_batch", "balanced")

    steps: int = within(100_000, 1)
    batch_size: int = within(5, 1, 4096)
    learning_rate: float = within(1.0, 0)
    anneal_steps: int = within(100_000, 1)  # apart from `steps`, so that extending a run changes no earlier step
    validate_every: int = within(5_000, 1)

    train_shot: int = within(15, 1, MAX_ROWS_A_CLASS)
    inner_rate: float = within(1e-3, 0)
    inner_steps: int = within(8, 1, 10_000)
    inner_batch: int = within(10, 1, 4096)
    test_inner_steps: int = within(50, 1, 10_000)
    test_inner_batch: int = within(5, 1, 4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_annealing(self.steps, self.anneal_steps)

    @property
    def training_shape(self) -> TaskShape:
        return TaskShape(self.way, self.train_shot, 1)  # the queries only feed the training curves


@dataclass(frozen=True, kw_only=True)
class MatchingSettings(EpisodicSettings):
    method: ClassVar[str] = "matching"

    full_context: bool = True
    decay_factor: float = within(1.0, 0, 1)


@dataclass(frozen=True, kw_only=True)
class R2d2Settings(EpisodicSettings):
    method: ClassVar[str] = "r2d2"

    penalty: float = within(50.0, 1e-6)
    first_scale: float = within(10.0, 0)  # of the logits; it is learned
    batch_size: int = within(1, 1, 4096)
    learning_rate: float = within(5e-3, 0)
    decay_every: int = within(2_000, 1)


@dataclass(frozen=True, kw_only=True)
class FeatSettings(EpisodicSettings):
    method: ClassVar[str] = "feat"

    temperature: float = within(64.0, 1e-6)
    contrastive_temperature: float = within(16.0, 1e-6)
    contrastive_weight: float = within(1.0, 0)


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(AdamSettings):
    """`way`, `shot` and `query` shape the validation tasks. With no `crop_area`, images shift by a tenth."""

    method: ClassVar[str] = "pretrain"
    unit: ClassVar[str] = "images"

    dataset: str = "imagenet900"
    validate_on: str = ""  # another data set, whose validation classes choose the checkpoint
    image_size: int = within(84, *IMAGE_SIZES)
    crop_size: int = 0  # if not 0, the network takes crops of this size: random ones in training, and later the centre
    first_crop_size: int = 0  # the size of the crops in the first `first_crop_steps`; smaller ones are quicker
    first_crop_steps: int = within(0, 0)
    most_a_class: int = within(0, 0)  # if not 0, an epoch takes no more images of a class, and draws them anew
    flip: bool = True
    jpeg_quality: int = within(0, 0, BEST_JPEG_QUALITY)  # if not 0, half of the images get this quality or a better one
    architecture: str = "resnet50"
    dropout: float = within(0.2, 0, 0.99)
    l2: float = within(1e-5, 0)
    cosine_scale: float = within(0.0, 0)  # if not 0, a logit is this times the cosine of centred features to a class
    turn_loss: float = within(0.0, 0)  # the weight of a loss that names the quarter-turn given to half of the images
    readout: bool = False  # whether the backbone averages over a flip, takes square roots, and standardises

    steps: int = within(60_000, 1)
    batch_size: int = within(256, 2, 4096)
    learning_rate: float = within(1e-3, 0)
    decay_every: int = within(30_000, 1)
    decay_factor: float = within(0.1, 0, 1)
    weight_decay: float = within(0.0, 0, 1)
    clip_value: float = within(0.0, 0)
    clip_norm: float = within(0.0, 0)
    validate_every: int = within(2_000, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_image_size("crop_size", self.crop_size)
        if self.crop_size and not self.crop_area:
            raise UserError(f"crop_size={self.crop_size} needs random crops. Set crop_area too, such as to 0.35.")
        check_image_size("first_crop_size", self.first_crop_size)
        if (self.first_crop_size or self.first_crop_steps) and not (
            self.first_crop_size and self.first_crop_steps and self.crop_size
        ):
            raise UserError("Crops that grow need all of first_crop_size, first_crop_steps and crop_size.")
        if self.readout and not self.flip:
            raise UserError("readout=true averages an image with its mirror image, so it needs flip=true.")

    @property
    def summary(self) -> str:
        return self.architecture

    @property
    def pixels(self) -> PixelFormat:
        """What its backbone takes."""
        whole = self.source.pixels(self.image_size)
        return whole._replace(size=self.crop_size, crop=_CENTRE) if self.crop_size else whole
