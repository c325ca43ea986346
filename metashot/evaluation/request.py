"""What an evaluation is asked to do. It needs no TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from metashot.data.class_words import check_prompt
from metashot.data.labelled import ALL, SPLITS
from metashot.data.protocol import Protocol
from metashot.presets.limits import MAX_SEED, MAX_TASKS, MAX_WAY, check_choice, check_range
from metashot.presets.overrides import check_given_once
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import PathLike

_OF_DRAWN_TASKS = ("tasks", "way", "shot", "query", "seed", "imbalance", "outliers", "shuffle", "tune")
SAMPLERS = ("meta_dataset",)
_MOST_LISTED_TASKS = 100_000  # they are all drawn before any is scored
# What each flag that chooses the tasks in another way leaves without effect, and why.
_FIXED_BY = {
    "episodes": ((*_OF_DRAWN_TASKS, "sampler", "all_way"), "whose file fixes the tasks"),
    "sampler": (
        ("way", "shot", "query", "imbalance", "outliers", "shuffle", "all_way"),
        "which draws each task's size",
    ),
    "all_way": (("way", "query", "imbalance", "outliers", "shuffle"), "which takes every class and every test row"),
}


def usual_tasks(on_fixed_features: bool) -> int:
    """Gives the default number of tasks. The papers' 600 can be a point too easy, and on features more are cheap."""
    return 10_000 if on_fixed_features else 600


def checked_protocol(split: str, seed: int, imbalance: float | None, outliers: int) -> Protocol:
    check_choice(Flag("split"), split, (*SPLITS, ALL))
    check_range(Flag("seed"), seed, 0, MAX_SEED)
    check_range(Flag("imbalance"), 1 if imbalance is None else imbalance, 0.01, 1e6)
    check_range(Flag("outliers"), outliers, 0, MAX_WAY)
    return Protocol(imbalance, outliers)


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """The arguments of `metashot.evaluate`, which has their meanings."""

    ckpt: Any = None
    method: str | None = None
    dataset: str | None = None
    backbone: Any = None
    settings: Mapping[str, object] = field(default_factory=dict)
    data_dir: PathLike | None = None
    split: str = "test"
    tasks: int | None = None
    way: int | None = None
    shot: int | None = None
    query: int | None = None
    seed: int = 0
    imbalance: float | None = None
    outliers: int = 0
    inductive: bool = False
    shuffle: str | None = None
    tune: bool = False
    episodes: PathLike | None = None
    sampler: str | None = None
    all_way: bool = False
    class_names: PathLike | None = None
    prompt: str | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        checked_protocol(self.split, self.seed, self.imbalance, self.outliers)
        if self.tasks is not None:
            check_range(Flag("tasks"), self.tasks, 2, MAX_TASKS)
        shape = {"way": self.way, "shot": self.shot, "query": self.query}
        check_given_once(self.settings, {name: value for name, value in shape.items() if value is not None})
        for flag, (fixed, why) in _FIXED_BY.items():
            given = [
                name
                for name in fixed
                if getattr(self, name) != getattr(EvaluationRequest, name) or name in self.settings
            ]
            if getattr(self, flag) and given:
                raise UserError(f"{Flag(given[0])} does not go with {Flag(flag)}, {why}. Leave it out.")
        if self.sampler:
            check_choice(Flag("sampler"), self.sampler, SAMPLERS)
        if self.all_way:
            check_choice(Flag("split"), self.split, ("val", "test"))
        if (self.sampler or self.all_way) and self.tasks:
            check_range(Flag("tasks"), self.tasks, 2, _MOST_LISTED_TASKS)
        if self.prompt is not None:
            check_prompt(self.prompt)

    def task_count(self, on_fixed_features: bool) -> int:
        """Gives the number of tasks, which by default is that of the protocol's paper."""
        if self.tasks or self.all_way:
            return self.tasks or 3
        return usual_tasks(on_fixed_features and not self.sampler)

    @property
    def protocol(self) -> Protocol:
        return Protocol(self.imbalance, self.outliers)

    @property
    def changes(self) -> dict[str, object]:
        """The changes to the settings of the head and of the tasks."""
        shape = {"way": self.way, "shot": self.shot, "query": self.query}
        return {**self.settings, **{name: value for name, value in shape.items() if value is not None}}
