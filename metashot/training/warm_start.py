"""Starting a run from another run's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metashot.configs.settings import Settings
from metashot.errors import UserError
from metashot.files import paired, restore
from metashot.training.checkpoint import Run
from metashot.training.run_folder import open_trained


def _classes_seen(run: Run) -> list[str | None]:
    """Validation classes count too: they chose the checkpoint."""
    return [run.data["splits"].get(split, {}).get("fingerprint") for split in ("train", "val")]


def warm_start(run: Run, variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Sets the variables from `start_from`, and returns the runs that made those weights, oldest first."""
    assert isinstance(run.settings, Settings)
    name = run.settings.start_from
    trained = open_trained(name, "start_from", scored=True)
    checkpoint, earlier = trained.checkpoint, trained.checkpoint.run
    assert isinstance(earlier.settings, Settings)
    if _classes_seen(earlier) != _classes_seen(run) or earlier.settings.train_on_val > run.settings.train_on_val:
        raise UserError(
            f"start_from: {name} was trained on other classes or images, so it may have seen this run's test classes. "
            "Give both runs the same data, class_split, split_seed and train_on_val."
        )
    # An output layer has a column for each class of a task, and those classes are interchangeable.
    ways, fitted = ((earlier.settings.way,), (run.settings.way,)), {}
    try:
        for path, variable, stored in paired(variables, checkpoint.group("weights")):
            is_by_class = run.settings.fixed_way and (stored.shape[-1:], tuple(variable.shape[-1:])) == ways
            fitted[path] = stored.take(np.arange(run.settings.way), -1, mode="wrap") if is_by_class else stored
        restore(variables, fitted)
    except ValueError as error:
        raise UserError(f"start_from: {name} has another network: {error}.") from None
    made = {
        "preset": earlier.preset,
        "step": checkpoint.progress.step,
        "tasks": trained.progress.step * earlier.settings.batch_size,
        "core_hours": trained.progress.core_hours,
        "fingerprints": {split: stated["fingerprint"] for split, stated in earlier.data["splits"].items()},
    }
    return [*trained.progress.started_from, made]
