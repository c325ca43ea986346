"""What one `metashot predict` is asked to do, and how it speaks. It needs no TensorFlow."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from metashot.data.lists.photo_folders import Listing
from metashot.utils.text import one_line


class PredictRequest(NamedTuple):
    arguments: dict[str, Any]  # of the `Classifier` that would do the same
    earlier: Path | None  # an export
    first_source: Path  # that export, or else the first of the support
    support: list[Listing]
    queries: Listing | None
    test: Listing | None
    known: Listing | None
    class_names: Path | None
    outputs: dict[str, Any]  # by flag
    csv_details: bool
    keep_photos: bool
    int8: bool
    command: list[str]  # for the report to show

    @property
    def notes(self) -> list[str]:
        listings = (*self.support, self.queries, self.test, self.known)
        return list(dict.fromkeys(note for listing in listings if listing for note in listing.notes))


def show(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    for line in lines:
        print(one_line(line).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
