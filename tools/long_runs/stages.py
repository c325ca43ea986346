"""An unfinished run as a file that is small enough to commit, and the way back.

It reads no checkpoint through metashot, since the run's pinned commit must be able to read the record again.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

_MEAN, _SQUARE = "optimizer/mean/", "optimizer/square/"
_ROWS, _COLUMNS = "square_by_row/", "square_by_column/"
_UNIT = "unit/"  # what one level of an 8-bit kernel is worth, in each output channel
_LARGE = 100_000  # numbers in a kernel


def read_record(path: Path) -> dict[str, Any]:
    """Returns the description of the run in a checkpoint or a stage."""
    with np.load(path) as archive:
        return json.loads(archive["record"].tobytes())


def _write(path: Path, arrays: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez_compressed(file, **arrays)
    partial.replace(path)


def pack(checkpoint: Path, stage: Path) -> None:
    """Keeps the kernels as float16, and of Adam's mean squares only the mean of each row and column.

    A backbone's large convolutions take 8 bits. The momentum is dropped. Without the mean squares, Adam's first steps
    of a stage would be far too long.
    """
    kept = {}
    with np.load(checkpoint) as archive:
        for name, array in archive.items():
            if array.ndim < 2:
                kept[name] = array
            elif name.startswith(_MEAN):
                kept[name] = np.zeros_like(array)
            elif name.startswith(_SQUARE):
                matrix = array.reshape(-1, array.shape[-1])
                kept[_ROWS + name] = matrix.mean(1).reshape(*array.shape[:-1], 1)
                kept[_COLUMNS + name] = matrix.mean(0)
            elif array.ndim == 4 and array.size >= _LARGE:
                unit = np.abs(array).max((0, 1, 2), initial=np.finfo(np.float32).tiny) / 127
                kept[name], kept[_UNIT + name] = np.rint(array / unit).astype(np.int8), unit
            else:
                kept[name] = array.astype(np.float16)
    _write(stage, kept)


def unpack(stage: Path, checkpoint: Path) -> None:
    """Writes a checkpoint from which training goes on, at the same step of the same schedule.

    A stage lacks the weights of the best validation so far, so the best is chosen among those still to come.
    """
    arrays = {}
    with np.load(stage) as archive:
        for name, array in archive.items():
            if name.startswith(_ROWS):
                square = name.removeprefix(_ROWS)
                columns = archive[_COLUMNS + square]
                # The estimate of rank one that Adafactor keeps (Shazeer and Stern, 2018).
                arrays[square] = array * (columns / max(columns.mean(), np.finfo(np.float32).tiny))
            elif array.dtype == np.int8:
                arrays[name] = array * archive[_UNIT + name]
            elif not name.startswith((_COLUMNS, _UNIT)):
                arrays[name] = array.astype(np.float32) if array.dtype == np.float16 else array
    record = read_record(stage)
    record["progress"]["comparable_from"] = len(record["progress"]["validations"])
    arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    _write(checkpoint, arrays)
