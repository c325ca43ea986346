"""The settings that families of methods share, with their types and limits.

The TOML files state every value of a preset. The defaults here are for a user's own methods, and for a stored run
from before a setting existed, so a new setting's default must keep the old behaviour.
"""

from dataclasses import dataclass
from typing import ClassVar

from metashot.data.catalogue import SOURCES, dataset_name
from metashot.data.source import Source
from metashot.data.tasks import TaskShape
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.presets.limits import (
    IMAGE_SIZES,
    MAX_ROWS_A_CLASS,
    MAX_SEED,
    MAX_TASKS,
    MAX_WAY,
    check_annealing,
    check_image_size,
    check_limits,
    one_of,
    within,
)

DATA_SETTINGS = ("image_size", "class_split", "split_seed", "path_column", "label_column")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What the training loop needs, whatever it trains."""

    method: ClassVar[str]
    unit: ClassVar[str]  # what a batch is made of
    memory_settings: ClassVar[str] = "batch_size or image_size"  # what to lower when memory runs out
    inner_rates: ClassVar[tuple[str, ...]] = ()  # what else to lower, beside learning_rate, when it diverges
    only_in_testing: ClassVar[tuple[str, ...]] = ()  # the settings that an evaluation may change
    # These change what is logged or how work is grouped, not what is learned.
    bookkeeping: ClassVar = ("validate_every", "validation_tasks", "log_every", "checkpoint_seconds", "tasks_per_group")

    dataset: str = "mini"
    class_split: str = "standard"  # the split that the data set states; or "random"; or a folder of lists
    split_seed: int = within(0, 0, MAX_SEED)  # draws the random split, and any part that the files do not state
    path_column: str = ""  # of a list of photos, where its header leaves them open
    label_column: str = ""
    image_size: int = 0  # 0: the backbone's own, or else the data set's usual one
    filters: int = within(64, 1, 1024)  # of an architecture's first stage
    way: int = within(5, 2, MAX_WAY)
    shot: int = within(1, 1, MAX_ROWS_A_CLASS)
    query: int = within(15, 1, MAX_ROWS_A_CLASS)
    seed: int = within(0, 0, MAX_SEED)
    start_from: str = ""  # a run on the same training classes, whose weights replace the random ones

    flip: bool = False  # whether half of the training images are mirrored
    crop_area: float = within(0.0, 0, 1)  # the least share of an image that a random crop keeps; 0 takes no crop
    jitter: float = within(0.0, 0, 1)  # the most by which brightness, contrast and saturation change

    steps: int = within(50_000, 1)
    batch_size: int = within(64, 1, 4096)
    learning_rate: float = within(2e-4, 0)
    precision: str = one_of("float32", "tf32", "bfloat16")  # of matrix products and convolutions

    validate_every: int = within(250, 1)
    validation_tasks: int = within(2_000, 2, MAX_TASKS)
    log_every: int = within(10, 1)
    checkpoint_seconds: float = within(60.0, 0)

    def __post_init__(self) -> None:
        check_limits(self)
        check_image_size("image_size", self.image_size)

    @property
    def summary(self) -> str:
        return f"{self.way}-way {self.shot}-shot"

    @property
    def source(self) -> Source:
        return SOURCES[dataset_name(self.dataset)]

    @property
    def unused(self) -> dict[str, str]:
        """The settings that have no effect beside the others, each with the reason."""
        if not self.source.holds_images:
            of_split = () if self.source.can_be_divided else ("class_split", "split_seed")
            idle = dict.fromkeys(
                ("image_size", "path_column", "label_column", "filters"), f"{self.dataset} holds features"
            )
            return idle | dict.fromkeys(of_split, f"{self.dataset} holds features, in splits of their own")
        fixed = () if self.source.can_be_divided else ("class_split", "split_seed", "path_column", "label_column")
        return dict.fromkeys(fixed, f"the split of {self.dataset} is fixed")


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    """Meta-training, by any method."""

    unit: ClassVar[str] = "tasks"
    memory_settings: ClassVar[str] = ""  # its groups of tasks shrink by themselves
    is_baseline: ClassVar[bool] = False  # whether it has no budget to shorten
    prefers_frozen: ClassVar[bool] = True  # what becomes of a pre-trained backbone, unless `freeze_backbone` says

    backbone: str = ""  # an architecture's name, a run, hf://NAME, trained://NAME or a .keras file
    freeze_backbone: bool | None = None
    train_on_val: bool = False
    train_query: int = within(0, 0, MAX_ROWS_A_CLASS)  # queries a class in a training task; 0: as many as `query`
    shift: int = within(0, 0, IMAGE_SIZES[1])  # the most pixels by which a training image moves along each axis
    inductive: bool = False
    task_pool: int = within(0, 0)  # training cycles through this many tasks; 0 never repeats one
    tasks_per_group: int = within(0, 0, 4096)  # 0: as many as fit on a GPU, and a few on a CPU

    @property
    def trained_on(self) -> list[str]:
        return ["train", "val"] if self.train_on_val else ["train"]

    @property
    def training_shape(self) -> TaskShape:
        return TaskShape(self.way, self.shot, self.train_query or self.query)

    @property
    def is_transductive(self) -> bool:
        """Whether its queries see each other, as far as the settings alone can say."""
        return False

    @property
    def is_pretrained(self) -> bool:
        """Whether it has a backbone that comes with weights."""
        return bool(self.backbone) and self.backbone not in ARCHITECTURES

    @property
    def trains_backbone(self) -> bool:
        frozen = self.is_pretrained and self.prefers_frozen if self.freeze_backbone is None else self.freeze_backbone
        return bool(self.backbone) and not frozen

    @property
    def unused(self) -> dict[str, str]:
        unused = {}
        if self.backbone not in ARCHITECTURES:
            unused["filters"] = "the backbone is not built anew"
        if not self.backbone:
            unused["freeze_backbone"] = "there is no backbone"
        if not self.trains_backbone:
            unused |= dict.fromkeys(("flip", "crop_area", "jitter", "shift"), "it trains on fixed features")
        return unused | super().unused


@dataclass(frozen=True, kw_only=True)
class AdamSettings(RunSettings):
    """The outer optimiser's settings."""

    optimizer: str = one_of("adam", "sgd", "muon")  # SGD has a momentum of 0.9
    decay_every: int = within(15_000, 1)
    decay_factor: float = within(0.2, 0, 1)
    anneal_steps: int = within(0, 0)  # if not 0, half a cosine also takes the rate to zero at this step
    weight_decay: float = within(1e-6, 0, 1)
    clip_value: float = within(0.1, 0)  # 0 turns either clip off
    clip_norm: float = within(0.1, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_annealing(self.steps, self.anneal_steps)


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    """The defaults of methods that train four convolutional blocks on miniImageNet."""

    prefers_frozen: ClassVar[bool] = False

    backbone: str = "conv4"
    image_size: int = 84
    steps: int = within(60_000, 1)
    batch_size: int = within(4, 1, 4096)
    learning_rate: float = within(1e-3, 0)
    validate_every: int = within(500, 1)
    validation_tasks: int = within(600, 2, MAX_TASKS)


@dataclass(frozen=True, kw_only=True)
class EpisodicSettings(ImageSettings, AdamSettings):
    """The settings of an `EpisodicLearner`. Subclass it, as a frozen dataclass, to add a method's own."""

    train_way: int = within(0, 0, MAX_WAY)  # classes in a training task; 0: as many as `way`
    decay_factor: float = within(0.5, 0, 1)
    weight_decay: float = within(0.0, 0, 1)
    clip_value: float = within(0.0, 0)
    clip_norm: float = within(0.0, 0)

    @property
    def training_shape(self) -> TaskShape:
        return super().training_shape._replace(way=self.train_way or self.way)


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(ImageSettings):
    """A backbone with an output layer, which adapts to each task."""

    inner_rates: ClassVar[tuple[str, ...]] = ("inner_rate",)

    filters: int = within(32, 1, 1024)
    downsample: str = one_of("pool", "stride", "padded_pool")  # of conv4
    output_deviation: float = within(0.0, 0)  # of the first weights of conv4's output layer; 0: Glorot's
    neck: str = one_of("none", "gate", "conv")  # between the backbone and the output layer
    feature_scale: str = one_of("centred", "norm", "raw")  # of a frozen backbone's features
    balanced: bool = True  # whether every class of a support set weighs the same, however many rows it has

    @property
    def has_conv4(self) -> bool:
        """Whether the network is the papers' own four blocks, whose batch norm keeps no running statistics."""
        return self.backbone == "conv4"

    @property
    def is_transductive(self) -> bool:
        return self.has_conv4 and not self.inductive

    @property
    def unused(self) -> dict[str, str]:
        unused = super().unused | ({"feature_scale": "the backbone trains"} if self.trains_backbone else {})
        if not self.has_conv4:
            unused |= dict.fromkeys(("downsample", "output_deviation"), "the backbone is not conv4")
        return unused


@dataclass(frozen=True, kw_only=True)
class GradientSettings(NetworkSettings, AdamSettings):
    """The settings of a `GradientLearner`. Subclass it, as a frozen dataclass, to add a method's own."""

    only_in_testing: ClassVar[tuple[str, ...]] = ("test_inner_steps", "balanced")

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
