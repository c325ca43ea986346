"""What is to be scored, and on what: a run, a head, or a head on a run's backbone."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from metashot.backbones.backbone import Backbone
from metashot.data.catalogue import dataset_name, why_missing
from metashot.data.labelled import ALL
from metashot.data.leaks import leak_caveats
from metashot.heads.catalogue import head_named
from metashot.heads.predictor import Predictor
from metashot.presets.overrides import check_all_have_effect, override
from metashot.presets.settings import DATA_SETTINGS, RunSettings, Settings
from metashot.runs.backbones import open_backbone
from metashot.runs.folder import Trained
from metashot.runs.inputs import DataDir, Inputs, data_root, inputs_of, read_inputs
from metashot.runs.restoring import (
    backbone_of,
    classes_trained_on,
    pixels_of,
    restored_learner,
    stored_backbone,
    why_no_pixels,
)
from metashot.training.memory import check_memory
from metashot.utils.errors import UserError

OF_THE_TASKS = (*DATA_SETTINGS, "way", "shot", "query")


@dataclass(frozen=True)
class Subject:
    name: str
    predictor: Predictor
    tested: RunSettings  # the tasks' shape, and the arithmetic
    inputs: Inputs
    features: Inputs  # for the baseline
    settings: dict[str, Any]  # to record
    trained: Trained | None = None
    is_own_data: bool = False  # whether it is the data that the run was trained on
    caveats: list[str] = field(default_factory=list)


def _options(tested: RunSettings, split: str) -> dict[str, Any]:
    return tested.data_options | ({"class_split": ALL} if split == ALL else {})


def _other_data(
    trained: Trained, dataset: str, data_dir: DataDir, changes: Mapping[str, object]
) -> tuple[Any, DataDir]:
    """A benchmark keeps the run's split of it. Without `data_dir`, the run's own is tried before the default."""
    own, name = trained.checkpoint.run.settings, dataset_name(dataset)
    kept = {} if name == own.dataset and not own.source.needs_data_dir else {"class_split": "standard", "split_seed": 0}
    tested = override(own, {"dataset": name, **kept, **changes})
    if not data_dir and trained.data_dir and not tested.source.needs_data_dir:
        data_dir = None if why_missing(name, data_root(trained.data_dir)[0], False) else trained.data_dir
    return tested, data_dir


def _runs_inputs(
    trained: Trained, dataset: str | None, data_dir: DataDir, split: str, changes: Mapping[str, object]
) -> tuple[Any, Inputs]:
    run = trained.checkpoint.run
    if not dataset:
        if fixed := [name for name in changes if name in DATA_SETTINGS]:
            raise UserError(f"--set: {fixed[0]} is the run's own. To test on other data, add --dataset.")
        options = {"class_split": ALL, "ignores_lists": False} if split == ALL else {}
        inputs = inputs_of(trained, data_dir, **options)
        if not isinstance(run.settings, Settings):  # its own data lacks the test classes
            inputs = read_inputs(run.settings.dataset, inputs.root, **_options(run.settings, split))
        return override(run.settings, changes), inputs
    if "image_size" in changes:
        raise UserError("--set: a run takes images of the size that it was trained on. Leave image_size out.")
    tested, data_dir = _other_data(trained, dataset, data_dir, changes)
    sees_pixels = len(run.data["row_shape"]) == 3
    backbone = stored_backbone(trained) if tested.source.holds_images else None
    if tested.source.holds_images and not (backbone or sees_pixels):
        raise UserError(why_no_pixels(run))
    pixels = (backbone.pixels if backbone else pixels_of(run)) if sees_pixels else None
    inputs = read_inputs(tested.dataset, data_dir, backbone, pixels, **_options(tested, split))
    if not tested.source.holds_images and list(inputs.files.row_shape) != run.data["row_shape"]:
        raise UserError(
            f"{tested.dataset} has {inputs.files.row_shape[0]} features, and this run takes {run.data['row_shape'][0]}."
        )
    return tested, inputs


def _on_own_features(trained: Trained, inputs: Inputs) -> Inputs:
    if len(trained.checkpoint.run.data["row_shape"]) == 1:
        return inputs
    return replace(inputs, backbone=backbone_of(trained, inputs.sample), pixels=None)


def _leaks(trained: Trained, inputs: Inputs, split: str, is_own_data: bool) -> list[str]:
    run = trained.checkpoint.run
    if is_own_data:
        is_seen = split in (ALL, *getattr(run.settings, "trained_on", ["train"]))
        return (
            [f"the model was trained on {'some of these' if split == ALL else f'the {split}'} classes"]
            if is_seen
            else []
        )
    seen = leak_caveats(classes_trained_on(run), inputs.files.split(split).classes)
    return [
        f"trained on {run.data['name']}, and tested on other data",
        *(leak.replace("extractor", "model") for leak in seen),
    ]


def run_subject(
    trained: Trained, dataset: str | None, data_dir: DataDir, split: str, changes: Mapping[str, object], inductive: bool
) -> Subject:
    run = trained.checkpoint.run
    assert isinstance(run.settings, Settings)
    if others := [name for name in changes if name not in OF_THE_TASKS]:
        raise UserError(f"--set: a trained run's {others[0]} cannot change. It takes: {', '.join(OF_THE_TASKS)}.")
    shape = override(run.settings, changes)
    if run.settings.fixed_way and shape.way != run.settings.way:
        raise UserError(
            f"--way={shape.way}: this run's output layer has one unit for each of the {run.settings.way} classes "
            f"that it was trained to tell apart. Leave --way out, or train with --set=way={shape.way}."
        )
    check_memory(shape, shape.way * shape.query, shape.backbone, copies=1)
    modes = {"inductive": True} if inductive else {}
    learner = restored_learner(trained.checkpoint, stored_backbone(trained) if shape.trains_backbone else None, **modes)
    tested, inputs = _runs_inputs(trained, dataset, data_dir, split, changes)
    is_own = not dataset or inputs.files.provenance()["splits"] == run.data["splits"]
    if not dataset and split != ALL:
        shown = inputs.rows(inputs.files.split(split)).rows.shape[1:] if inputs.backbone else inputs.files.row_shape
        run.check_data(inputs.described.provenance() | {"row_shape": shown}, trained.checkpoint.path)
    caveats = [*run.shortfall(trained.progress.step), *_leaks(trained, inputs, split, is_own)]
    features = _on_own_features(trained, inputs)
    return Subject(run.preset, learner, tested, inputs, features, asdict(run.settings), trained, is_own, caveats)


def head_subject(
    method: str,
    trained: Trained | None,
    backbone: Any,
    dataset: str | None,
    data_dir: DataDir,
    split: str,
    changes: Mapping[str, object],
) -> Subject:
    of_tasks = {name: value for name, value in changes.items() if name in OF_THE_TASKS}
    head = override(head_named(method)(), {name: value for name, value in changes.items() if name not in of_tasks})
    if trained:
        tested, inputs = _runs_inputs(trained, dataset, data_dir, split, of_tasks)
        inputs = _on_own_features(trained, inputs)
    else:
        tested = override(RunSettings(), {"dataset": dataset, **of_tasks})
        opened: Backbone | None = None
        if backbone is not None:
            opened = open_backbone(backbone, tested.source.pixels(tested.image_size)).at_size(tested.image_size)
        inputs = read_inputs(tested.dataset, data_dir, opened, **_options(tested, split))
        check_all_have_effect(tested, of_tasks, inputs.files)
    settings = {name: getattr(tested, name) for name in ("dataset", *OF_THE_TASKS)} | asdict(head)
    is_raw = not inputs.backbone and tested.source.holds_images
    return Subject(
        method, head, tested, inputs, inputs, settings, caveats=["on raw pixels, with no backbone"] if is_raw else []
    )
