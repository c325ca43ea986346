"""A user's settings as a TOML file: `base = "PRESET"`, and then any settings."""

import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from metashot.utils.contents import refuse_other_contents
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag


class Config(NamedTuple):
    """What `--config` stands for."""

    name: str  # of its run folder
    preset: str
    changes: dict[str, Any]


def read_config(config: str | os.PathLike[str]) -> Config:
    path = Path(config).expanduser()
    if path.suffix.lower() != ".toml":
        if path.is_file():
            refuse_other_contents(path, "preset or file of settings")
        return Config(os.fspath(config), os.fspath(config), {})
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"{Flag('config')}: {path} cannot be read as TOML: {error}.") from None
    if len(table) == 1 and isinstance(only := next(iter(table.values())), dict):  # as a preset is written
        table = only
    if not isinstance(table.get("base"), str):
        raise UserError(
            f'{Flag("config")}: {path} names no preset to start from. Begin it with a line such as base = "aml_glyphs".'
        )
    if nested := [name for name, value in table.items() if isinstance(value, list | dict)]:
        raise UserError(
            f"{Flag('config')}: {path} gives {nested[0]} several values. Give one; `metashot sweep` tries several."
        )
    return Config(path.stem, table.pop("base"), table)
