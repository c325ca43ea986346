"""Puts a finished run into the package as trained://NAME: its best weights, with the record of the whole run.

python -m tools.ship RUN NAME
"""

import sys
from dataclasses import replace

import numpy as np

from metashot.runs.folder import SHIPPED_FOLDER, open_trained

_LARGE = 100_000  # numbers in an array


def _rounded(array: np.ndarray) -> np.ndarray:
    """Rounds large arrays to float16, so that all the models fit in 40 MB."""
    return array.astype(np.float16) if array.size >= _LARGE else array


def ship(run: str, name: str) -> None:
    trained = open_trained(run)
    best = trained.checkpoint
    if trained.selection != "best on validation" or trained.progress.step < best.run.settings.steps:
        raise SystemExit(f"{run} has not finished, or has no best checkpoint.")
    weights = {key: _rounded(array) for key, array in best.arrays.items() if key.startswith("weights/")}
    path = SHIPPED_FOLDER / f"{name}.npz"
    replace(best, path=path, run=replace(best.run, data_dir=""), progress=trained.progress, arrays=weights).save()
    np.savez_compressed(path, **dict(np.load(path)))


if __name__ == "__main__":
    ship(*sys.argv[1:])
