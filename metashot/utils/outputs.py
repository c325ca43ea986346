"""The one way to write where a user says. It loses nothing, and never replaces an input.

An output is replaced only if it is still what metashot wrote, which the cache knows by its digest. One that has
changed, or only looks like ours, is kept under another name. Any other file is refused.
"""

import errno
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from metashot.utils.cache import cache_root
from metashot.utils.console import note
from metashot.utils.errors import UserError
from metashot.utils.files import as_json, is_named_as_image, replace_atomically, replace_folder
from metashot.utils.flags import Flag
from metashot.utils.reuse import file_digest

PathLike = str | os.PathLike[str]
IsOurs = Callable[[Path], bool]  # whether a file looks like an output of the same kind
OF_THE_SYSTEM = (".DS_Store", "Thumbs.db")
_MOST_JSON_BYTES = 2**30


def real(path: PathLike) -> Path:
    """Resolves a path and, unlike `Path.resolve`, does not raise on a loop of links."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def holds(start: bytes, mark: bytes = b"") -> IsOurs:
    """Recognises a file by how it starts, and by a mark in its first or last kilobytes."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(4096)
            file.seek(max(0, path.stat().st_size - 4096))
            return head.startswith(start) and mark in head + file.read()

    return is_ours


def json_with(*keys: str) -> IsOurs:
    def is_ours(path: Path) -> bool:
        with suppress(ValueError, AttributeError, RecursionError):
            is_small = path.stat().st_size < _MOST_JSON_BYTES
            return is_small and json.loads(path.read_bytes()).keys() >= {"format_version", *keys}
        return False

    return is_ours


def check_place(path: Path, flag: Flag, for_tensorflow: bool = False) -> None:
    """Checks that something can be made there. TensorFlow takes only paths that are valid Unicode."""
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise UserError(f"{flag}: cannot write {path}: {error.strerror}. Name another place.") from None
    existing = next(parent for parent in (*real(path).parents, real(path)) if os.path.exists(parent))
    existing = real(path) if os.path.isdir(path) else existing
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"{flag}: cannot write {path}: {existing} is no folder that you may write to. Name another.")
    if for_tensorflow and any("\ud800" <= letter <= "\udfff" for letter in str(real(path))):
        raise UserError(f"{flag}: TensorFlow cannot write to {path}, whose path is not UTF-8. Name another place.")


def _digest(path: Path) -> str:
    if not path.is_dir():
        return file_digest(path)
    files = sorted(inner for inner in path.rglob("*") if inner.is_file() and inner.name not in OF_THE_SYSTEM)
    return " ".join(file_digest(file) for file in files)


def _ledger_entry(target: Path) -> Path:
    return cache_root() / "outputs" / hashlib.sha256(os.fsencode(target)).hexdigest()[:32]


def _as_written(target: Path, flag: Flag) -> str | None:
    """Returns the digest of what this flag last wrote there."""
    with suppress(OSError):
        written_by, _, digest = _ledger_entry(target).read_text().partition("\n")
        return digest if written_by == flag.typed else None
    return None


def _remember(target: Path, flag: Flag, digest: str) -> None:
    with suppress(OSError):  # without it, the next command keeps a backup
        _ledger_entry(target).parent.mkdir(parents=True, exist_ok=True)
        _ledger_entry(target).write_text(f"{flag.typed}\n{digest}")


def _keep_if_changed(target: Path, flag: Flag, new_digest: str) -> None:
    is_empty = not target.exists() or (not any(target.iterdir()) if target.is_dir() else not target.stat().st_size)
    written = _as_written(target, flag)
    if is_empty or _digest(target) in (written, new_digest):
        return
    names = (target.with_name(f"{target.stem}.backup{number}{target.suffix}") for number in count(1))
    backup = target.rename(next(name for name in names if not os.path.lexists(name)))
    why = "has changed since" if written else "may have changed since"
    note(f"{target} {why} metashot wrote it, so it is kept as {backup.name}")


class OutputFile:
    """Making one checks its target, so do that before the work."""

    def __init__(self, path: PathLike, flag: Flag, is_ours: IsOurs, inputs: Iterable[PathLike | None] = ()) -> None:
        self.path, self.flag, self._is_ours = Path(path).expanduser(), flag, is_ours
        self._inputs = [real(one) for one in inputs if one]
        self.check()

    def _why_not(self, target: Path) -> str | None:
        if not target.exists():
            is_photo = is_named_as_image(target.name) and any(map(target.is_relative_to, self._inputs))
            return "would pass for a photo among the inputs" if is_photo else None
        if not target.is_file():
            return "is a folder or a device"
        if any(one.exists() and target.samefile(one) for one in self._inputs):
            return "is an input of this command"
        # An empty file is what `mktemp` makes.
        is_placeholder = not target.stat().st_size and not any(map(target.is_relative_to, self._inputs))
        if is_placeholder or _as_written(target, self.flag) or self._is_ours(target):
            return None
        return "holds something that this command did not write"

    def check(self) -> None:
        check_place(self.path, self.flag)
        if reason := self._why_not(real(self.path)):
            raise UserError(f"{self.flag}: {self.path} {reason}, so it was left as it is. Name another file.")

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with replace_atomically(self.path) as file:
            yield file
            self.check()  # the work may have taken hours
            file.flush()
            digest = file_digest(Path(file.name))
            _keep_if_changed(real(self.path), self.flag, digest)
        _remember(real(self.path), self.flag, digest)

    def write(self, content: bytes | Mapping[str, Any]) -> None:
        with self.writing() as file:
            file.write(content if isinstance(content, bytes) else as_json(content))


class OutputFolder:
    """A folder that is replaced whole. `strangers` lists what is in it that metashot did not put there."""

    def __init__(
        self, path: PathLike, flag: Flag, strangers: Callable[[Path], list[str]], inputs: Iterable[PathLike | None] = ()
    ) -> None:
        self.path, self.flag, self._strangers = Path(path).expanduser(), flag, strangers
        self._inputs = [real(one) for one in inputs if one]
        self.check()

    def check(self) -> None:
        check_place(self.path, self.flag, for_tensorflow=True)
        target = real(self.path)
        if target.exists() and not target.is_dir():
            raise UserError(f"{self.flag}: {self.path} is a file. Name a folder.")
        if others := self._strangers(target):
            raise UserError(f"{self.flag}: replacing {self.path} would remove its {others[0]}. Name a new folder.")
        if inside := [one for one in self._inputs if one.is_relative_to(target)]:
            raise UserError(
                f"{self.flag}: replacing {self.path} would remove the input {inside[0]}. Name a new folder."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with replace_folder(self.path) as staging:
            yield staging
            self.check()
            digest = _digest(staging)
            _keep_if_changed(real(self.path), self.flag, digest)
        _remember(real(self.path), self.flag, digest)


def check_apart(outputs: Iterable[OutputFile | OutputFolder]) -> None:
    listed = list(outputs)
    for outer in listed:
        for inner in listed:
            if inner is not outer and real(inner.path).is_relative_to(real(outer.path)):
                raise UserError(f"{inner.flag} and {outer.flag} would overwrite each other. Give them separate places.")
