"""Writing a file so that a crash or a full disk leaves the old one whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from metashot.errors import UserError


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        raise UserError(f"Could not write {path}: it is a folder or a device. Name a file.")
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror}. What was saved before is intact. "
            "Free some disk space or make the folder writable, then run the same command again."
        ) from None


def write_json(path: Path, content: dict[str, Any]) -> None:
    """One field a line: a result's thousands of task scores then do not bury the rest."""
    lines = [f"  {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in content.items()]
    with replace_atomically(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
