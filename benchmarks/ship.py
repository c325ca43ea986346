"""Puts a finished run into the package as trained://NAME: its best weights, with the record of the whole run.

python -m benchmarks.ship RUN NAME
"""

import sys
from dataclasses import replace

from metashot.training.checkpoint import Checkpoint
from metashot.training.run_folder import SHIPPED_FOLDER, open_trained


def ship(run: str, name: str) -> None:
    trained = open_trained(run)
    best = trained.checkpoint
    if trained.selection != "best on validation" or trained.progress.step < best.run.settings.steps:
        raise SystemExit(f"{run} has not finished, or has no best checkpoint.")
    weights = {key: array for key, array in best.arrays.items() if key.startswith("weights/")}
    Checkpoint(SHIPPED_FOLDER / f"{name}.npz", replace(best.run, data_dir=""), trained.progress, weights).save()


if __name__ == "__main__":
    ship(*sys.argv[1:])
