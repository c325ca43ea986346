"""The one writer of a table's files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from metashot.experiments.formats import Layout, as_latex, as_markdown
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, PathLike, holds
from metashot.utils.text import cell

_LOOKS = {
    "md": holds(b"### ", b"|---|"),
    "tex": holds(b"\\begin{table*}", b"\\centering\\footnotesize"),
    "csv": lambda path: any(holds(b"\xef\xbb\xbf" + start)(path) for start in (b"method,column,", b"row,task,preset,")),
    "png": holds(b"\x89PNG", b"Software\0metashot"),
}


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(value)
    if isinstance(value, float):
        return round(value, 4)
    return cell(value) if isinstance(value, str) else value


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_csv_cell, row.values()) for row in rows)
    return text.getvalue()


class TableFiles:
    """`STEM.md`, `.tex`, `.csv` and `.png`. Making it checks them."""

    def __init__(
        self, stem: PathLike, flag: Flag, inputs: Iterable[PathLike | None] = (), record: Path | None = None
    ) -> None:
        """Checks the files. A `record` of ours beside them vouches for any picture, which need not say who drew it."""
        listed, looks = list(inputs), dict(_LOOKS)
        if record and record.exists():
            looks["png"] = holds(b"\x89PNG")
        self._files = {kind: OutputFile(f"{stem}.{kind}", flag, looks[kind], listed) for kind in looks}

    def write(self, layout: Layout, rows: Sequence[Mapping[str, Any]], picture: bytes | None) -> None:
        self._files["md"].write(f"{as_markdown(*layout)}\n".encode())
        self._files["tex"].write(f"{as_latex(*layout)}\n".encode())
        self._files["csv"].write(as_csv(rows).encode("utf-8-sig"))
        if picture:
            self._files["png"].write(picture)
