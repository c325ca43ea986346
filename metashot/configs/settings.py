"""Every setting of a run, with its limits.

A stored run that lacks a setting gets the default, so a new setting's default must keep the old behaviour.
"""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from metashot.errors import UserError, did_you_mean

MAX_SEED = 2**32 - 1
MAX_WAY = 1_000
MAX_ROWS_A_CLASS = 1_000
MAX_TASKS = 10_000_000
FEATURE_SETS = ("mini_features", "mini_multiview_features", "tiered_features", "glyphs_features")
IMAGE_SETS = ("mini", "tiered", "omniglot", "glyphs", "folder")


def within(default: float, low: float, high: float = 1e9) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def one_of(*choices: str) -> Any:
    """The first choice is the default."""
    return field(default=choices[0], metadata={"choices": choices})


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise UserError(f"{name} is {value}. Give a value from {low:,.10g} to {high:,.10g}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name} is {value!r}.{did_you_mean(value, choices)} Give one of: {', '.join(choices)}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the training loop needs, whichever method it trains."""

    method: ClassVar[str]
    fixed_way: ClassVar[bool] = False  # whether the model has one output for each class of a task
    # These change what is logged or how work is grouped, not what is learned.
    bookkeeping: ClassVar = ("validate_every", "validation_tasks", "log_every", "checkpoint_seconds", "tasks_per_group")

    dataset: str
    way: int = within(5, 2, MAX_WAY)
    shot: int = within(1, 1, MAX_ROWS_A_CLASS)
    query: int = within(15, 1, MAX_ROWS_A_CLASS)
    train_on_val: bool = False
    inductive: bool = False
    seed: int = within(0, 0, MAX_SEED)

    steps: int = within(50_000, 1)
    batch_size: int = within(64, 1, 4096)
    learning_rate: float = within(2e-4, 0)
    task_pool: int = within(0, 0)  # training cycles through this many tasks; 0 never repeats one

    validate_every: int = within(250, 1)
    validation_tasks: int = within(2_000, 2, MAX_TASKS)
    log_every: int = within(10, 1)
    checkpoint_seconds: float = within(60.0, 0)
    tasks_per_group: int = within(4, 1, 4096)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if "range" in setting.metadata:
                check_range(setting.name, value, *setting.metadata["range"])
            if "choices" in setting.metadata:
                check_choice(setting.name, value, setting.metadata["choices"])

    @property
    def trained_on(self) -> list[str]:
        return ["train", "val"] if self.train_on_val else ["train"]

    @property
    def training_shape(self) -> tuple[int, int, int]:
        """Way, shot and query count of a training task."""
        return self.way, self.shot, self.query

    @property
    def data_options(self) -> dict[str, int]:
        """What `load_dataset` needs besides the name."""
        return {}


@dataclass(frozen=True, kw_only=True)
class AdamSettings(Settings):
    decay_every: int = within(15_000, 1)
    decay_factor: float = within(0.2, 0, 1)
    weight_decay: float = within(1e-6, 0, 1)
    clip_value: float = within(0.1, 0)  # 0 turns either clip off
    clip_norm: float = within(0.1, 0)


@dataclass(frozen=True, kw_only=True)
class AwgimSettings(AdamSettings):
    method: ClassVar[str] = "awgim"

    dataset: str = one_of(*FEATURE_SETS)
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


@dataclass(frozen=True, kw_only=True)
class ConvNetSettings(Settings):
    """The four-block network on raw images."""

    fixed_way: ClassVar[bool] = True

    dataset: str = one_of(*IMAGE_SETS)
    image_size: int = within(84, 16, 512)
    split_seed: int = within(0, 0, MAX_SEED)  # divides a user's classes, if their folders do not
    filters: int = within(32, 1, 1024)
    downsample: str = one_of("pool", "stride")
    neck: str = one_of("none", "gate", "conv")

    validate_every: int = within(500, 1)
    validation_tasks: int = within(600, 2, MAX_TASKS)
    tasks_per_group: int = within(1, 1, 4096)

    @property
    def data_options(self) -> dict[str, int]:
        return {"image_size": self.image_size, "split_seed": self.split_seed}


@dataclass(frozen=True, kw_only=True)
class MamlSettings(ConvNetSettings, AdamSettings):
    method: ClassVar[str] = "maml"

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
        if self.steps > self.anneal_steps:
            raise UserError(
                f"steps={self.steps} is past anneal_steps={self.anneal_steps}, where the rate reaches 0. "
                "Raise anneal_steps, or lower steps."
            )

    @property
    def training_shape(self) -> tuple[int, int, int]:
        return self.way, self.train_shot, 1  # the queries only feed the training curves


SETTINGS_BY_METHOD: dict[str, type[Settings]] = {
    kind.method: kind for kind in (AwgimSettings, MamlSettings, MetaSgdSettings, ReptileSettings)
}
