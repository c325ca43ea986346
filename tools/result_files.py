"""The files in results/, by name."""

import json
from pathlib import Path
from typing import Any

from metashot.evaluation.result import Result, read_result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results"


def stored(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_bytes())


def seeds(name: str) -> list[Result]:
    """A result file, with its `-seedN` files."""
    return [
        read_result(path) for pattern in (name, f"{name}-seed?") for path in sorted(RESULTS.glob(f"{pattern}.json"))
    ]
