"""Starting a run from another run's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metashot.methods.base import Learner
from metashot.methods.catalogue import has_fixed_way
from metashot.presets.settings import Settings
from metashot.runs.checkpoint import Checkpoint, Run
from metashot.runs.folder import open_trained
from metashot.utils.errors import UserError
from metashot.utils.files import restore


def _classes_seen(run: Run) -> list[str | None]:
    """Lists the train and val fingerprints; the validation classes chose the checkpoint."""
    return [run.data["splits"].get(split, {}).get("fingerprint") for split in ("train", "val")]


def _for_another_way(run: Run, earlier: Checkpoint, variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Resizes the output layer.

    An output layer has a column for each class of a task, and those classes are interchangeable.
    """
    assert isinstance(run.settings, Settings)
    ways, fitted = ((earlier.run.settings.way,), (run.settings.way,)), {}
    for path, stored in earlier.arrays_for("weights", variables).items():
        is_by_class = has_fixed_way(run.settings) and (stored.shape[-1:], tuple(variables[path].shape[-1:])) == ways
        fitted[path] = stored.take(np.arange(run.settings.way), -1, mode="wrap") if is_by_class else stored
    return fitted


def warm_start(run: Run, learner: Learner) -> list[dict[str, Any]]:
    """Sets the learner's variables from `start_from`, and returns the runs that made those weights, oldest first."""
    assert isinstance(run.settings, Settings)
    name, variables = run.settings.start_from, learner.variables
    trained = open_trained(name, "start_from")
    checkpoint, earlier = trained.checkpoint, trained.checkpoint.run
    trained_on_val = isinstance(earlier.settings, Settings) and earlier.settings.train_on_val
    if _classes_seen(earlier) != _classes_seen(run) or trained_on_val > run.settings.train_on_val:
        raise UserError(
            f"start_from: {name} was trained on other classes or images, so it may have seen this run's test classes. "
            "Give both runs the same data, class_split, split_seed and train_on_val."
        )
    try:
        if isinstance(earlier.settings, Settings):
            restore(variables, _for_another_way(run, checkpoint, variables))
        else:
            restore(variables, learner.weights_from_pretraining(checkpoint.group("weights")))
    except ValueError as error:
        raise UserError(f"start_from: {name} has another network: {error}.") from None
    made = {
        "preset": earlier.preset,
        "step": checkpoint.progress.step,
        earlier.settings.unit: trained.progress.step * earlier.settings.batch_size,
        "core_hours": trained.progress.core_hours,
        "fingerprints": {split: stated["fingerprint"] for split, stated in earlier.data["splits"].items()},
    }
    return [*trained.progress.started_from, made]
