"""Changing a preset's settings by name."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from metashot.configs.presets import Kind
from metashot.configs.settings import RunSettings
from metashot.errors import UserError, did_you_mean

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def _convert(name: str, value: object, kind: Any) -> object:
    text = str(value).strip()
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is int and float(text).is_integer():  # 5e4 is a whole number too
            return int(float(text))
        return kind(text)
    except (KeyError, ValueError):
        raise UserError(f"{name} is {text!r}. Give {_EXPECTED[kind]}.") from None


def override(settings: Kind, changes: Mapping[str, object]) -> Kind:
    """Values may be typed, or text from the command line."""
    kinds = {setting.name: setting.type for setting in fields(settings)}
    for name in changes:
        if name not in kinds:
            raise UserError(
                f"--set: there is no setting {name!r}.{did_you_mean(name, kinds)} "
                "--list with --config shows a preset's settings."
            )
    converted: dict[str, Any] = {name: _convert(name, value, kinds[name]) for name, value in changes.items()}
    return replace(settings, **converted)


def differences(first: RunSettings, second: RunSettings) -> dict[str, tuple[object, object]]:
    if first.method != second.method:
        return {"method": (first.method, second.method)}
    others = asdict(second)
    return {name: (value, others[name]) for name, value in asdict(first).items() if value != others[name]}


def default_workdir(preset: str, settings: RunSettings, varied: list[str]) -> Path:
    """`runs/PRESET`, with a suffix for each varied setting but `steps`, which only extends a run."""
    suffix = "".join(f"-{name}={getattr(settings, name)}" for name in sorted(set(varied) - {"steps"}))
    suffix = suffix.replace("=runs/", "=").replace("=hf://", "=").rstrip("/").replace("/", "+")  # in a backbone's name
    if len(suffix) > 150 or not re.fullmatch(r"[\w.=+-]*", suffix):
        suffix = "-" + hashlib.sha256(suffix.encode()).hexdigest()[:12]
    return Path("runs", preset + suffix)
