"""The files in results/, by name."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from metashot.evaluation.result import Result, read_result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results"


def path_of(name: str) -> Path:
    (path,) = RESULTS.glob(f"*/{name.partition(':')[0]}.json")
    return path


@cache
def stored(name: str) -> Any:
    return json.loads(path_of(name).read_bytes())


@cache
def seeds(name: str) -> list[Result]:
    """Reads a result file, with its `-seedN` files. `TABLE:KEY` is one cell of a table that `reproduce` wrote."""
    table, _, key = name.partition(":")
    if key:
        return [Result.from_json(result) for result in stored(table)["findings"][key]["results"]]
    patterns = (f"*/{name}.json", f"*/{name}-seed?.json")
    return [read_result(path) for pattern in patterns for path in sorted(RESULTS.glob(pattern))]
