"""The settings that every run has, with their limits.

A stored run that lacks a setting gets the default, so a new setting's default must keep the old behaviour.
"""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from metashot.configs.limits import (
    MAX_ROWS_A_CLASS,
    MAX_SEED,
    MAX_TASKS,
    MAX_WAY,
    check_annealing,
    check_choice,
    check_range,
    one_of,
    within,
)


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What the training loop needs, whatever it trains."""

    method: ClassVar[str]
    unit: ClassVar[str]  # what a batch is made of
    # These change what is logged or how work is grouped, not what is learned.
    bookkeeping: ClassVar = ("validate_every", "validation_tasks", "log_every", "checkpoint_seconds", "tasks_per_group")

    dataset: str
    way: int = within(5, 2, MAX_WAY)
    shot: int = within(1, 1, MAX_ROWS_A_CLASS)
    query: int = within(15, 1, MAX_ROWS_A_CLASS)
    seed: int = within(0, 0, MAX_SEED)

    steps: int = within(50_000, 1)
    batch_size: int = within(64, 1, 4096)
    learning_rate: float = within(2e-4, 0)
    precision: str = one_of("float32", "tf32", "bfloat16")  # of matrix products and convolutions

    validate_every: int = within(250, 1)
    validation_tasks: int = within(2_000, 2, MAX_TASKS)
    log_every: int = within(10, 1)
    checkpoint_seconds: float = within(60.0, 0)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if "range" in setting.metadata:
                check_range(setting.name, value, *setting.metadata["range"])
            if "choices" in setting.metadata:
                check_choice(setting.name, value, setting.metadata["choices"])

    @property
    def summary(self) -> str:
        return f"{self.way}-way {self.shot}-shot"

    @property
    def data_options(self) -> dict[str, Any]:
        """What `load_dataset` needs besides the name."""
        return {name: getattr(self, name) for name in ("image_size", "class_split", "split_seed") if hasattr(self, name)}


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    """Meta-training, by any method."""

    unit: ClassVar[str] = "tasks"
    fixed_way: ClassVar[bool] = False  # whether the model has one output for each class of a task
    is_baseline: ClassVar[bool] = False  # whether it has no budget to shorten

    train_on_val: bool = False
    train_query: int = within(0, 0, MAX_ROWS_A_CLASS)  # queries a class in a training task; 0: as many as `query`
    start_from: str = ""  # a run on the same training classes, whose weights replace the random ones
    inductive: bool = False
    task_pool: int = within(0, 0)  # training cycles through this many tasks; 0 never repeats one
    tasks_per_group: int = within(0, 0, 4096)  # 0: the whole batch on a GPU, and a few on a CPU

    @property
    def trained_on(self) -> list[str]:
        return ["train", "val"] if self.train_on_val else ["train"]

    @property
    def training_shape(self) -> tuple[int, int, int]:
        """Way, shot and query count of a training task."""
        return self.way, self.shot, self.train_query or self.query


@dataclass(frozen=True, kw_only=True)
class AdamSettings(RunSettings):
    """The outer optimiser's settings."""

    optimizer: str = one_of("adam", "sgd")  # SGD has a momentum of 0.9
    decay_every: int = within(15_000, 1)
    decay_factor: float = within(0.2, 0, 1)
    anneal_steps: int = within(0, 0)  # if not 0, half a cosine also takes the rate to zero at this step
    weight_decay: float = within(1e-6, 0, 1)
    clip_value: float = within(0.1, 0)  # 0 turns either clip off
    clip_norm: float = within(0.1, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_annealing(self.steps, self.anneal_steps)
