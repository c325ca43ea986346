"""The files in results/, by name."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from metashot.evaluation.result import Result, read_result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results"


def path_of(name: str) -> Path:
    (path,) = RESULTS.glob(f"*/{name}.json")
    return path


def stored(name: str) -> Any:
    return json.loads(path_of(name).read_bytes())


@cache
def seeds(name: str) -> list[Result]:
    """Reads a result file, with its `-seedN` files."""
    patterns = (f"*/{name}.json", f"*/{name}-seed?.json")
    return [read_result(path) for pattern in patterns for path in sorted(RESULTS.glob(pattern))]
