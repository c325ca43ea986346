"""A benchmark's rows of figures, on the terminal as they come and then in a result file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from metashot.utils import environment
from metashot.utils.files import write_json

Row = dict[str, Any]


def record(rows: Iterable[Row], path: str | None, **protocol: object) -> None:
    measured = []
    for row in rows:
        measured.append(row)
        print(", ".join(f"{k} {round(v, 3) if isinstance(v, float) else v}" for k, v in row.items()), flush=True)
    if path:
        write_json(Path(path), {"format_version": 1, **protocol, "measured": measured, **environment.describe()})
