"""The settings of the methods that start from images, and of pre-training."""

from dataclasses import dataclass
from typing import ClassVar

from metashot.configs.limits import (
    IMAGE_SIZES,
    MAX_ROWS_A_CLASS,
    MAX_SEED,
    MAX_TASKS,
    check_annealing,
    check_image_size,
    one_of,
    within,
)
from metashot.configs.settings import AdamSettings, Settings

IMAGE_SETS = ("mini", "tiered", "omniglot", "glyphs", "folder")


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    fixed_way: ClassVar[bool] = True

    dataset: str = one_of(*IMAGE_SETS)
    class_split: str = "standard"  # the split that the data set states; or "random"; or a folder of class lists
    split_seed: int = within(0, 0, MAX_SEED)  # draws the random split, and any split that the files do not state

    validate_every: int = within(500, 1)
    validation_tasks: int = within(600, 2, MAX_TASKS)


@dataclass(frozen=True, kw_only=True)
class PixelSettings(ImageSettings):
    """The four-block network, on pixels."""

    image_size: int = within(84, *IMAGE_SIZES)
    filters: int = within(32, 1, 1024)


@dataclass(frozen=True, kw_only=True)
class ProtoNetSettings(PixelSettings, AdamSettings):
    method: ClassVar[str] = "protonet"
    fixed_way: ClassVar[bool] = False

    filters: int = within(64, 1, 1024)
    steps: int = within(60_000, 1)
    batch_size: int = within(4, 1, 4096)
    learning_rate: float = within(1e-3, 0)
    decay_factor: float = within(0.5, 0, 1)
    weight_decay: float = within(0.0, 0, 1)
    clip_value: float = within(0.0, 0)
    clip_norm: float = within(0.0, 0)


@dataclass(frozen=True, kw_only=True)
class ConvNetSettings(PixelSettings):
    """With an output layer, which adapts to each task."""

    downsample: str = one_of("pool", "stride")
    neck: str = one_of("none", "gate", "conv")


@dataclass(frozen=True, kw_only=True)
class InnerLoopSettings(ImageSettings, AdamSettings):
    """MAML's and Meta-SGD's, whichever network they adapt."""

    steps: int = within(60_000, 1)
    batch_size: int = within(4, 1, 4096)
    learning_rate: float = within(1e-3, 0)
    task_pool: int = within(200_000, 0)
    decay_factor: float = within(1.0, 0, 1)
    weight_decay: float = within(0.0, 0, 1)
    clip_value: float = within(10.0, 0)
    clip_norm: float = within(0.0, 0)

    inner_rate: float = within(0.01, 0)
    inner_steps: int = within(5, 1, 50)
    test_inner_steps: int = within(10, 0, 10_000)  # 0: as many as in training
    first_order: bool = False
    dropout: float = within(0.0, 0, 0.99)
    l1: float = within(0.0, 0)
    l2: float = within(0.0, 0)


@dataclass(frozen=True, kw_only=True)
class MamlSettings(InnerLoopSettings, ConvNetSettings):
    method: ClassVar[str] = "maml"


@dataclass(frozen=True, kw_only=True)
class MetaSgdSettings(MamlSettings):
    """`inner_rate` is where the learned rates start."""

    method: ClassVar[str] = "meta_sgd"

    inner_steps: int = within(1, 1, 50)
    test_inner_steps: int = within(0, 0, 10_000)


@dataclass(frozen=True, kw_only=True)
class ReptileSettings(ConvNetSettings):
    method: ClassVar[str] = "reptile"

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
    def training_shape(self) -> tuple[int, int, int]:
        return self.way, self.train_shot, 1  # the queries only feed the training curves


@dataclass(frozen=True, kw_only=True)
class RamlSettings(InnerLoopSettings):
    method: ClassVar[str] = "raml"

    backbone: str = ""
    image_size: int = 0  # 0: the backbone's own
    feature_scale: str = one_of("centred", "norm", "raw")
    learn_rates: bool = True  # Meta-SGD; otherwise MAML

    inner_steps: int = within(1, 1, 50)
    test_inner_steps: int = within(0, 0, 10_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_image_size("image_size", self.image_size)


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(AdamSettings):
    """Supervised pre-training. `way`, `shot` and `query` shape its validation tasks."""

    method: ClassVar[str] = "pretrain"
    unit: ClassVar[str] = "images"

    dataset: str = one_of("imagenet900", "places2", *IMAGE_SETS)
    class_split: str = "standard"
    split_seed: int = within(0, 0, MAX_SEED)
    image_size: int = within(84, *IMAGE_SIZES)
    flip: bool = True
    crop_area: float = within(0.0, 0, 1)  # the least share of an image that a random crop keeps; 0 shifts it instead
    jitter: float = within(0.0, 0, 1)  # the most by which brightness, contrast and saturation change
    architecture: str = one_of("resnet50", "wrn28", "conv4")
    filters: int = within(64, 1, 1024)  # of the first stage
    dropout: float = within(0.2, 0, 0.99)
    l2: float = within(1e-5, 0)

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
