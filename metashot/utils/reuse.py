"""The keys under which finished work is kept: digests of all that the work depends on."""

import hashlib
import json
import secrets
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import xxhash

from metashot.version import __version__

_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARIES = {"metashot", "keras", "keras_hub", "tensorflow", "numpy", *sys.stdlib_module_names} - {"__main__"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib"))
_SIMPLE = (bool, int, float, str, tuple, type(None))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@cache
def _our_source() -> str:
    """Digests metashot's code and presets. In a checkout, models/ and data/ lie beside the package."""
    folders = [_PACKAGE, *(_PACKAGE.parent / name for name in ("models", "data") if not (_PACKAGE / name).exists())]
    folders += [folder for folder in (_PACKAGE / "models", _PACKAGE / "data") if folder.is_symlink()]
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".toml")]
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in files))


def cache_key(**dependencies: Any) -> str:
    """Digests what a cached file depends on. The code counts only by a version constant that is given here."""
    return hashlib.sha256(json.dumps(dependencies, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def reuse_key(**dependencies: Any) -> str:
    """Digests what a result depends on, with all our source: any edit to a checkout counts as another version."""
    return cache_key(version=__version__, source=_our_source(), **dependencies)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _files_behind(names: dict[str, Any], found: set[str]) -> None:
    """Adds the files of the user's own modules that these names come from, and of those that they use."""
    for thing in list(names.values()):
        module = sys.modules.get(thing.__module__) if isinstance(thing, FunctionType | type) else thing
        if not isinstance(module, ModuleType):
            continue
        file = getattr(module, "__file__", None)
        if file and file not in found and not _is_library(module.__name__) and not file.startswith(_INSTALLED):
            found.add(file)
            _files_behind(vars(module), found)


def _users_members(thing: Any) -> Iterator[tuple[str, Any]]:
    for part in getattr(thing, "__mro__", [thing]):
        if not _is_library(part.__module__):
            yield from vars(part).items() if isinstance(part, type) else [(part.__name__, part)]


def _source_digest(thing: Any) -> str:
    """Digests the files that define a user's class or function, and the plain values that it refers to."""
    files: set[str] = set()
    values = []
    for name, member in _users_members(thing):
        if name.startswith("__") and (is_dataclass(thing) or not isinstance(member, FunctionType)):
            continue  # Python's own attributes, and the methods that a dataclass has generated
        if isinstance(member, FunctionType):
            files.add(member.__code__.co_filename)
            _files_behind(member.__globals__, files)
            used = [member.__globals__.get(one) for one in member.__code__.co_names]
            used += [cell.cell_contents for cell in member.__closure__ or ()]
            values.append([name, member.__code__.co_firstlineno, [one for one in used if isinstance(one, _SIMPLE)]])
        elif isinstance(member, _SIMPLE):
            values.append([name, member])
    try:
        contents = sorted(file_digest(Path(file)) for file in files)
    except OSError:  # as in a notebook, so nothing that an earlier process made of it can be trusted
        return secrets.token_hex(8)
    return hashlib.sha256(repr([contents, values]).encode()).hexdigest()[:16]


_AS_LOADED: dict[Any, str] = {}


def users_code(things: Iterable[Any]) -> list[str]:
    """Returns a digest for each of these classes and functions that is a user's own.

    It is of the source when this was first asked, since a later edit to the file does not change what runs.
    """
    own = [thing for thing in things if thing is not None and any(True for _ in _users_members(thing))]
    for thing in own:
        if thing not in _AS_LOADED:
            _AS_LOADED[thing] = _source_digest(thing)
    return [_AS_LOADED[thing] for thing in own]
