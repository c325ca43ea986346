"""What a user may name as a method of a table: a head, a preset, a file of settings, a run or a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from metashot.heads.catalogue import HEADS
from metashot.heads.named import NamedHead
from metashot.presets.catalogue import PRESETS, preset, role_of, sibling
from metashot.presets.settings import DATA_SETTINGS
from metashot.presets.settings_file import read_config
from metashot.runs.folder import SHIPPED
from metashot.runs.opening import is_path, name_of, open_scored
from metashot.utils.errors import UserError, did_you_mean
from metashot.utils.flags import Flag

OF_THE_SPLIT = [name for name in DATA_SETTINGS if name != "image_size"]


@dataclass(frozen=True)
class Entry:
    """Has one of `head`, `preset` and `ckpt`."""

    name: str  # as it was given
    label: str | None  # of its row, if the user chose one
    settings: Sequence[str]  # the names of those that it has
    head: str | None = None
    preset: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)  # to that preset
    ckpt: Any = None

    @property
    def row(self) -> str:
        return self.label or (role_of(self.name).row if self.name == self.preset else self.name)

    @property
    def takes_names(self) -> bool:
        return bool(self.head and issubclass(HEADS[self.head], NamedHead))

    def at_shot(self, shot: int | None) -> "Entry":
        """Lets a preset stand for its sibling of that shot."""
        if not (self.preset and shot):
            return self
        chosen = sibling(self.preset, shot)
        return replace(self, preset=chosen, name=chosen if self.name == self.preset else self.name)


def _settings_of(kind: Any) -> list[str]:
    return [*DATA_SETTINGS, *(setting.name for setting in fields(kind))]


def _exists(name: str) -> bool:
    return name.startswith(SHIPPED) or Path(name).expanduser().exists()


def _entry(method: Any, label: str | None) -> Entry:
    name = name_of(method)
    if is_path(method):
        before, equals, after = name.partition("=")
        if equals and not label and "/" not in before and not _exists(name):  # a run's own name may have the sign
            return _entry(after, before)
        if name in HEADS:
            return Entry(name, label, _settings_of(HEADS[name]), head=name)
        if name in PRESETS or name.lower().endswith(".toml"):
            config = read_config(name)
            settings = _settings_of(preset(config.preset, PRESETS))
            stem = None if name in PRESETS else config.name
            return Entry(name, label or stem, settings, preset=config.preset, changes=config.changes)
        if not _exists(name):
            suggestion = did_you_mean(name, [*HEADS, *PRESETS])
            raise UserError(f"{Flag('methods')}: {name} is no head, preset or run.{suggestion}")
    only_in_testing = open_scored(method, Flag("methods")).run.settings.only_in_testing
    return Entry(name, label, [*OF_THE_SPLIT, *only_in_testing], ckpt=method)


def entries_of(methods: Sequence[Any] | Mapping[str, Any]) -> list[Entry]:
    """Reads `LABEL=METHOD` and bare methods, or a dict of methods by their labels."""
    if isinstance(methods, Mapping):
        return [_entry(method, label) for label, method in methods.items()]
    entries = [_entry(method, None) for method in methods]
    models = [entry.name for entry in entries if entry.ckpt and not is_path(entry.ckpt)]
    if len(set(models)) < len(models):
        raise UserError("Two of these models have one name. Give the methods as a dict, with a label for each.")
    return entries
