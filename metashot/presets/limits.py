"""The limits of settings and flags, and the messages for a value outside them."""

from collections.abc import Collection
from dataclasses import field, fields
from typing import Any

from metashot.utils.errors import UserError, did_you_mean
from metashot.utils.flags import Flag

MAX_SEED = 2**32 - 1
MAX_WAY = 1_000
MAX_ROWS_A_CLASS = 1_000
MAX_TASKS = 10_000_000
IMAGE_SIZES = (16, 518)
DEVICES = ("auto", "cpu", "gpu")


def within(default: float | None, low: float, high: float = 1e9) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def one_of(*choices: str) -> Any:
    """Makes a field whose first choice is its default."""
    return field(default=choices[0], metadata={"choices": choices})


def check_range(name: Flag | str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise UserError(f"{name} is {value}. Give a value from {low:,.10g} to {high:,.10g}.")


def check_choice(name: Flag | str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"{name} is {value!r}.{did_you_mean(value, choices)} Give one of: {', '.join(choices)}.")


def check_image_size(name: Flag | str, size: int) -> None:
    """Refuses a size outside the limits, but for 0, which stands for a backbone's own."""
    if size:
        check_range(name, size, *IMAGE_SIZES)


def check_annealing(steps: int, anneal_steps: int) -> None:
    if anneal_steps and steps > anneal_steps:
        raise UserError(
            f"steps={steps} is past anneal_steps={anneal_steps}, where the rate reaches 0. "
            "Raise anneal_steps in a new run, or lower steps."
        )


def check_limits(settings: Any) -> None:
    """Checks a dataclass whose fields were made by `within` and `one_of`.

    They stay plain dataclasses, and no library's models, because users subclass them.
    """
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        if "range" in setting.metadata and value is not None:
            check_range(setting.name, value, *setting.metadata["range"])
        if "choices" in setting.metadata:
            check_choice(setting.name, value, setting.metadata["choices"])
