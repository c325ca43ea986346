"""Starting a run from another run's weights."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from metashot.data.leaks import together
from metashot.methods.base import Learner
from metashot.methods.catalogue import has_fixed_way
from metashot.presets.settings import Settings
from metashot.runs.checkpoint import Checkpoint, Run
from metashot.runs.folder import BACKBONE_FILE, Trained, open_trained
from metashot.runs.restoring import stored_backbone
from metashot.utils.errors import UserError
from metashot.utils.files import restore
from metashot.utils.reuse import cache_key


def _fingerprint(run: Run, split: str) -> str | None:
    return run.data["splits"].get(split, {}).get("fingerprint")


def _saw_the_same(run: Run, earlier: Run) -> bool:
    """Compares the train and val splits; the validation classes chose the checkpoint.

    Pre-training may go on with other images of the same classes, unless it validates on held-out ones, which the
    earlier run may have trained on.
    """
    if _fingerprint(earlier, "val") != _fingerprint(run, "val") or not {*earlier.trained_on} <= {*run.trained_on}:
        return False
    if _fingerprint(earlier, "train") == _fingerprint(run, "train"):
        return True
    may_differ = not isinstance(run.settings, Settings) and "val" in run.data["splits"]
    return may_differ and run.classes("train") is not None and earlier.classes("train") == run.classes("train")


def _has_the_same_backbone(run: Run, trained: Trained) -> bool:
    """Compares pre-trained backbones, at any size of image. A run's results are marked by what its own has seen."""
    own, earlier = run.data.get("backbone"), trained.checkpoint.run.data.get("backbone")
    if not earlier or not own:
        return not earlier
    if own["image_size"] == earlier["image_size"]:
        return own["digest"] == earlier["digest"]
    stored = stored_backbone(trained)
    return stored is not None and stored.at_size(own["image_size"]).digest == own["digest"]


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


def digest_of_classes(run: Run) -> str | None:
    """Stands for the names of the classes that it trained on, since a run may go on with other images of them."""
    classes = run.seen.classes
    return None if classes is None else cache_key(classes=classes)


def _history(trained: Trained) -> list[dict[str, Any]]:
    earlier = trained.checkpoint.run
    made = {
        "preset": earlier.preset,
        "step": trained.checkpoint.progress.step,
        earlier.settings.unit: trained.progress.step * earlier.settings.batch_size,
        "core_hours": trained.progress.core_hours,
        "fingerprints": {split: stated["fingerprint"] for split, stated in earlier.data["splits"].items()},
        "classes": digest_of_classes(earlier),
    }
    return [*trained.progress.started_from, made]


def _start(
    run: Run, variables: Mapping[str, Any], weights_in: Callable[[Checkpoint], dict[str, np.ndarray]]
) -> list[dict[str, Any]]:
    name = run.settings.start_from
    trained = open_trained(name, "start_from")
    if not _saw_the_same(run, trained.checkpoint.run):
        raise UserError(
            f"start_from: {name} was trained on other classes or images, so it may have seen this run's test classes. "
            "Give both runs the same data, class_split, split_seed and train_on_val."
        )
    if not _has_the_same_backbone(run, trained):
        raise UserError(
            f"start_from: {name} stands on another backbone, which may have seen this run's test classes. "
            f"Give both runs the same backbone. A run's folder has its own as {BACKBONE_FILE}."
        )
    try:
        restore(variables, weights_in(trained.checkpoint))
    except ValueError as error:
        raise UserError(f"start_from: {name} has another network: {error}.") from None
    return _history(trained)


def with_inherited_images(run: Run, resumed: Run | None) -> Run:
    """Adds the images that its first weights have seen. A run that is `resumed` has recorded them already."""
    if not run.settings.start_from:
        return run
    before = resumed or open_trained(run.settings.start_from, "start_from").checkpoint.run
    return replace(run, seen_images=together([run.seen, before.seen]).images)


def warm_start(run: Run, learner: Learner) -> list[dict[str, Any]]:
    """Sets the learner's variables from `start_from`, and returns the runs that made those weights, oldest first."""

    def weights_in(earlier: Checkpoint) -> dict[str, np.ndarray]:
        if isinstance(earlier.run.settings, Settings):
            return _for_another_way(run, earlier, learner.variables)
        return learner.weights_from_pretraining(earlier.group("weights"))

    return _start(run, learner.variables, weights_in)


def warm_start_pretraining(run: Run, variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Sets a pre-training's variables from another's, and returns the runs that made those weights, oldest first."""
    return _start(run, variables, lambda earlier: earlier.arrays_for("weights", variables))
