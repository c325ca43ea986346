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
    decay_every: int = within(15_000, 1)
    decay_factor: float = within(0.2, 0, 1)
    weight_decay: float = within(1e-6, 0, 1)
    clip_value: float = within(0.1, 0)  # 0 turns either clip off
    clip_norm: float = within(0.1, 0)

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


@dataclass(frozen=True, kw_only=True)
class AwgimSettings(Settings):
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


SETTINGS_BY_METHOD: dict[str, type[Settings]] = {kind.method: kind for kind in (AwgimSettings,)}
