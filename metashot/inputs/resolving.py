"""The one place that decides which data is read, and from where."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from metashot.data.catalogue import SOURCES, dataset_name, why_missing
from metashot.data.datasets.arrays import holds_features
from metashot.data.datasets.given_arrays import cached_file
from metashot.data.labelled import ALL
from metashot.data.locations import default_data_root
from metashot.data.spec import DataSpec
from metashot.presets.settings import DATA_SETTINGS, RunSettings
from metashot.runs.checkpoint import Run
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import PathLike


class Located(NamedTuple):
    dataset: str
    data_dir: PathLike | None


def located(dataset: Any, data_dir: PathLike | None) -> Located:
    """Turns a name, a path or `(features, labels)` into the values of the setting `dataset` and of `data_dir`."""
    is_arrays = isinstance(dataset, tuple | list) and len(dataset) == 2
    if not is_arrays and not isinstance(dataset, str | os.PathLike):
        raise UserError(f"dataset is a {type(dataset).__name__}. Give a name, a path, or (features, labels).")
    arrays = cached_file(*dataset) if is_arrays else None
    path = arrays.path if arrays else Path(dataset).expanduser()
    is_name = isinstance(dataset, str) and (dataset in SOURCES or dataset.lower().replace("-", "_") in SOURCES)
    is_name = is_name and not (dataset == "features" and not data_dir)  # a folder of that name
    if is_name or not os.path.exists(path) or dataset == "":
        return Located(dataset_name(os.fspath(dataset)), data_dir)
    if data_dir:
        raise UserError(
            f"{Flag('data_dir')} would have no effect, since the dataset is a path or arrays. Leave it out."
        )
    if arrays:
        return Located(arrays.dataset, path)
    if holds_features(path):
        return Located("features", path)
    is_from_embed = path.is_dir() and SOURCES["mini_features"].find(path)
    return Located("mini_features" if is_from_embed else "folder", path)


def with_dataset_located(
    changes: Mapping[str, Any], data_dir: PathLike | None
) -> tuple[dict[str, Any], PathLike | None]:
    """Applies `located` to any `dataset` among changes to a preset. Returns the changes and `data_dir`."""
    if "dataset" not in changes:
        return dict(changes), data_dir
    found = located(changes["dataset"], data_dir)
    return {**changes, "dataset": found.dataset}, found.data_dir


def _spec_at(place: PathLike | None, settings: RunSettings) -> DataSpec:
    if settings.source.needs_data_dir and not place:
        what = "folder that holds your class folders" if settings.source.holds_images else "file of your features"
        raise UserError(f"{Flag('data_dir')} is missing. Name the {what}.")
    root = Path(place).expanduser().absolute() if place else default_data_root()
    reading = {name: getattr(settings, name) for name in DATA_SETTINGS}
    return DataSpec(dataset_name(settings.dataset), root, downloads=root == default_data_root(), **reading)


def resolve_data(
    settings: RunSettings,
    data_dir: PathLike | None = None,
    run: Run | None = None,
    *,
    is_runs_own: bool = True,
    split: str = "test",
    all_way: bool = False,
) -> DataSpec:
    """Describes the data that the settings name.

    It lies in `data_dir`; or else where a stored `run` last found its own; or else in the default root. Other data than
    the run's own is looked for beside that only if it is there. `split` is the one that is to be scored.
    """
    spec = _spec_at(data_dir or (run.data_dir if run and is_runs_own else None), settings)
    if run and is_runs_own:
        spec = run.earlier_reading.applied_to(replace(spec, refuses_copies=False))
    elif run and run.data_dir and not data_dir:
        beside = _spec_at(run.data_dir, settings)
        spec = spec if why_missing(replace(beside, downloads=False)) else beside
    if all_way:
        if spec.class_split != "standard":
            raise UserError(f"{Flag('all_way')} takes the parts as the files state them. Leave class_split out.")
        return replace(spec, all_way=True, refuses_copies=False)  # copies in two parts are marked as a leak
    return replace(spec, class_split=ALL, given_split=None) if split == ALL else spec
