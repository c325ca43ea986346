"""Reads the presets from the TOML files beside this one.

A preset is a table of settings. With `base` it states only how it differs from another preset; a chain has at most
three. The first preset of a `method` that has no class in `method_settings.py` names its `family`. The keys of `Role`
are not inherited.
"""

import tomllib
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, make_dataclass
from importlib.resources import files
from typing import Any, TypedDict, TypeVar

from metashot.presets import method_settings
from metashot.presets.method_settings import PretrainSettings
from metashot.presets.settings import EpisodicSettings, GradientSettings, RunSettings, Settings
from metashot.utils.errors import UserError, did_you_mean
from metashot.utils.flags import Flag

Kind = TypeVar("Kind", bound=RunSettings)
_FAMILIES: dict[str, type[RunSettings]] = {"episodic": EpisodicSettings, "gradient": GradientSettings}


@dataclass(frozen=True)
class Role:
    """What a table of results needs to know of a preset."""

    row: str  # its name in a table; the presets of one row are siblings, which differ in their shot
    full_budget: str  # the preset whose budget it is measured against, which may be itself
    on_a_cpu: str | None = None  # a preset that takes a shorter way to the same network


class Budget(TypedDict):
    steps: int
    batch_size: int


PRESETS: dict[str, Settings] = {}
PRETRAINING_PRESETS: dict[str, PretrainSettings] = {}
ALL_PRESETS: Mapping[str, RunSettings] = ChainMap[str, Any](PRETRAINING_PRESETS, PRESETS)
ROLES: dict[str, Role] = {}
SETTINGS_CLASSES: dict[str, type[RunSettings]] = {  # by method
    vars(kind)["method"]: kind
    for kind in vars(method_settings).values()
    if isinstance(kind, type) and "method" in vars(kind)
}


def settings_class_for(method: str, family: type[RunSettings]) -> type[RunSettings]:
    """Returns the class of a method that has its family's settings, and none of its own."""
    return make_dataclass(family.__name__, [], bases=(family,), namespace={"method": method}, frozen=True)


def inherited_settings(base: RunSettings, kind: type[RunSettings]) -> dict[str, Any]:
    known = {setting.name for setting in fields(kind)}
    return {key: value for key, value in asdict(base).items() if key in known}


def _add(name: str, table: dict[str, Any]) -> None:
    ROLES[name] = Role(table.pop("row", name), table.pop("full_budget", name), table.pop("on_a_cpu", None))
    base = ALL_PRESETS[table.pop("base")] if "base" in table else None
    method = table.pop("method", base.method if base else None)
    if method not in SETTINGS_CLASSES:
        SETTINGS_CLASSES[method] = settings_class_for(method, _FAMILIES[table.pop("family")])
    kind = SETTINGS_CLASSES[method]
    settings = kind(**(inherited_settings(base, kind) if base else {}) | table)
    if isinstance(settings, PretrainSettings):
        PRETRAINING_PRESETS[name] = settings
    elif isinstance(settings, Settings):
        PRESETS[name] = settings


def _read_all() -> None:
    tables: dict[str, dict[str, Any]] = {}
    for file in sorted(files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".toml"):
            tables |= tomllib.loads(file.read_text("utf-8"))

    def add_with_its_base(name: str) -> None:
        if name not in ALL_PRESETS:
            if "base" in tables[name]:
                add_with_its_base(tables[name]["base"])
            _add(name, tables[name])

    for name in tables:
        add_with_its_base(name)


def role_of(name: str) -> Role:
    """Looks a preset's role up, also for a stored run whose preset is not registered here."""
    return ROLES.get(name) or Role(name, name)


def full_budget_of(name: str) -> Budget | None:
    """Gives the budget that a run of this preset is measured against, or None if the preset is unknown."""
    full = ALL_PRESETS.get(role_of(name).full_budget)
    return Budget(steps=full.steps, batch_size=full.batch_size) if full else None


def sibling(name: str, shot: int) -> str:
    """Returns the preset of the same row that is made for `shot`, or else this one."""
    if PRESETS[name].shot == shot:
        return name
    same_row = (other for other in PRESETS if role_of(other).row == role_of(name).row)
    return next((other for other in same_row if PRESETS[other].shot == shot), name)


def preset(name: str, among: Mapping[str, Kind]) -> Kind:
    if name in among:
        return among[name]
    for presets, script in ((PRESETS, "train.py"), (PRETRAINING_PRESETS, "pretrain_representation.py")):
        if name in presets:
            raise UserError(
                f"{Flag('config')}: {name} is a preset of another command. Run: python {script} --config={name}"
            )
    raise UserError(f"{Flag('config')}: there is no preset {name!r}.{did_you_mean(name, among)} --list shows them all.")


_read_all()
BUILT_IN = frozenset(ALL_PRESETS)  # a user may register more
