"""Changing a preset's settings by name."""

import hashlib
import re
import typing
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from metashot.data.catalogue import dataset_name
from metashot.data.labelled import Dataset
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.presets.settings import RunSettings
from metashot.utils.errors import UserError, did_you_mean
from metashot.utils.flags import Change, Flag

Changed = TypeVar("Changed")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def _convert(name: str, value: object, annotation: Any) -> object:
    """Converts a value.

    msgspec would not take `yes` or `off` for a truth value, and its messages name types, not cures.
    """
    text, kinds = str(value).strip(), typing.get_args(annotation) or (annotation,)
    if type(None) in kinds and text.lower() in ("", "none", "null"):
        return None
    kind = next((kind for kind in (float, int, bool) if kind in kinds), str)
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is int and float(text).is_integer():  # 5e4 is a whole number too
            return int(float(text))
        return kind(text)
    except (KeyError, ValueError):
        raise UserError(f"{name} is {text!r}. Give {_EXPECTED[kind]}.") from None


def override(settings: Changed, changes: Mapping[str, object]) -> Changed:
    """Changes a run's settings or a head's. Values may be typed, or text from the command line."""
    given: Any = settings
    known = [setting.name for setting in fields(given)]
    for name in changes:
        if name not in known:
            listing = "--list with --config shows a preset's settings."
            listing = listing if isinstance(settings, RunSettings) else f"This head has: {', '.join(known) or 'none'}."
            raise UserError(f"{Flag('set')}: there is no setting {name!r}.{did_you_mean(name, known)} {listing}")
    kinds = typing.get_type_hints(type(settings), localns=vars(typing))
    converted: dict[str, Any] = {name: _convert(name, value, kinds[name]) for name, value in changes.items()}
    if "dataset" in converted:
        converted["dataset"] = dataset_name(converted["dataset"])
    if backbone := converted.get("backbone"):
        if backbone in ARCHITECTURES and any(Path(backbone, part).exists() for part in ("run.json", "backbone.npz")):
            converted["backbone"] = f"./{backbone}"  # a run that is named after its architecture
        if converted["backbone"] not in ARCHITECTURES and backbone != given.backbone:
            converted.setdefault("image_size", 0)  # the preset's was for another network
    return replace(given, **converted)


def check_given_once(settings: Mapping[str, object], flags: Mapping[str, object]) -> None:
    """Refuses a value that a flag and a setting of the same name both give, since one would be passed over."""
    for name in sorted(settings.keys() & flags.keys()):
        if str(settings[name]) != str(flags[name]):
            raise UserError(f"{Flag(name, flags[name])} and {Change(name, settings[name])} disagree. Give one of them.")


def check_all_have_effect(settings: RunSettings, changed: Iterable[str], dataset: Dataset | None = None) -> None:
    """Refuses a setting that a user gave and that does nothing. `dataset` says whether its classes were drawn."""
    unused = settings.unused
    if dataset and not dataset.uses_split_seed:
        unused.setdefault(
            "split_seed", f"the split of the classes is {dataset.class_split}; class_split=random draws one"
        )
    if dataset and not dataset.uses_columns:
        unused = dict.fromkeys(("path_column", "label_column"), "the photos are not read from a list") | unused
    defaults = {setting.name: setting.default for setting in fields(settings)}
    for name in changed:
        if name in unused and getattr(settings, name) != defaults[name]:
            raise UserError(f"{name}={getattr(settings, name)} would have no effect: {unused[name]}. Leave it out.")


def differences(first: RunSettings, second: RunSettings) -> dict[str, tuple[object, object]]:
    if first.method != second.method:
        return {"method": (first.method, second.method)}
    others = asdict(second)
    return {name: (value, others[name]) for name, value in asdict(first).items() if value != others[name]}


def default_workdir(preset: str, settings: RunSettings, varied: list[str]) -> Path:
    """Returns `runs/PRESET`, with a suffix for each varied setting but `steps`, which only extends a run."""
    suffix = "".join(f"-{name}={getattr(settings, name)}" for name in sorted(set(varied) - {"steps"}))
    suffix = (
        suffix.replace("=runs/", "=").replace("=hf://", "=").replace("://", "+").rstrip("/").replace("/", "+")
    )  # in a backbone's name
    if len(suffix) > 150 or not re.fullmatch(r"[\w.=+-]*", suffix):
        suffix = "-" + hashlib.sha256(suffix.encode()).hexdigest()[:12]
    return Path("runs", preset + suffix)
