"""Named settings. Each method's file registers its own."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from metashot.configs.pretraining import PRETRAINING_PRESETS, PretrainSettings
from metashot.configs.settings import RunSettings, Settings
from metashot.utils.errors import UserError, did_you_mean

Kind = TypeVar("Kind", bound=RunSettings)
FOR_A_CPU = "_cpu"  # ends the name of a preset that takes a shorter way to another's network

PRESETS: dict[str, Settings] = {}
ALL_PRESETS: Mapping[str, RunSettings] = ChainMap[str, Any](PRETRAINING_PRESETS, PRESETS)
SETTINGS_CLASSES: dict[str, type[RunSettings]] = {PretrainSettings.method: PretrainSettings}  # by method

# By the end of a preset's name: the tasks and budgets of MAML's and AML's tables.
MINI_TASKS: dict[str, dict[str, Any]] = {f"mini_{shot}shot": {"shot": shot} for shot in (1, 5)}
OMNIGLOT_TASKS: dict[str, dict[str, Any]] = {
    f"omniglot_{way}way_{shot}shot": {"dataset": "omniglot", "image_size": 28, "way": way, "shot": shot}
    | {"clip_value": 0.0, "steps": 40_000, "batch_size": 32 if way == 5 else 16}
    for way in (5, 20)
    for shot in (1, 5)
}


def _shorter_way(steps: int) -> dict[str, Any]:
    shorter: dict[str, Any] = {"class_split": "random", "task_pool": 0, "train_query": 3, "batch_size": 4}
    return shorter | {"steps": steps, "anneal_steps": steps, "learning_rate": 3e-3, "validate_every": steps // 8}


def for_a_cpu(settings: Kind, steps: int, **changes: Any) -> Kind:
    """An Omniglot preset's network and test tasks, on MAML's kind of split, in few small steps at a falling rate."""
    changes = {**_shorter_way(steps), "validation_tasks": 200, **changes}
    return replace(settings, **changes)


TWENTY_WAY = {"train_way": 20, "batch_size": 1}  # harder training tasks teach an episodic learner sooner


def beside_aml(
    name: str,
    both: Mapping[str, Any],
    omniglot: Mapping[str, Any] = {},
    mini: Mapping[str, Any] = {},
    cpu: Mapping[str, Any] = {},
) -> Any:
    """A method's presets for miniImageNet and 5-way Omniglot, and one for Omniglot that takes a CPU minutes."""
    presets = {f"{name}_{column}": {**task, **both, **mini} for column, task in MINI_TASKS.items()}
    five_way = {column: task for column, task in OMNIGLOT_TASKS.items() if task["way"] == 5}
    presets |= {f"{name}_{column}": {**task, **both, **omniglot} for column, task in five_way.items()}
    short = {**_shorter_way(cpu["steps"]), "validate_every": cpu["steps"] // 2, "validation_tasks": 100, **cpu}
    return presets | {f"{name}_omniglot_5way_1shot{FOR_A_CPU}": presets[f"{name}_omniglot_5way_1shot"] | short}


def in_full(name: str, otherwise: RunSettings) -> RunSettings:
    """The preset whose budget a run is measured against."""
    return ALL_PRESETS.get(name.removesuffix(FOR_A_CPU)) or ALL_PRESETS.get(name, otherwise)


def preset(name: str, among: Mapping[str, Kind]) -> Kind:
    if name in among:
        return among[name]
    for presets, script in ((PRESETS, "train.py"), (PRETRAINING_PRESETS, "pretrain_representation.py")):
        if name in presets:
            raise UserError(f"--config: {name} is a preset of another command. Run: python {script} --config={name}")
    raise UserError(f"--config: there is no preset {name!r}.{did_you_mean(name, among)} --list shows them all.")
