"""What is to be scored, and on what: a run, a head, or a head on a run's backbone. Finding that embeds nothing."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from metashot.data.catalogue import dataset_name, why_missing
from metashot.data.labelled import ALL
from metashot.evaluation.request import Evaluation
from metashot.execution.memory import check_memory
from metashot.heads.base import Head
from metashot.heads.catalogue import head_named
from metashot.heads.predictor import Predictor
from metashot.methods.catalogue import has_fixed_way
from metashot.presets.overrides import check_all_have_effect, override
from metashot.presets.settings import DATA_SETTINGS, RunSettings, Settings
from metashot.runs.backbones import backbone_for, find_backbone, usual_pixels
from metashot.runs.folder import READ_IN_TRAINING, Trained
from metashot.runs.inputs import DataDir, Inputs, data_root, inputs_of, read_inputs
from metashot.runs.restoring import backbone_of, pixels_of, restored_learner, stored_backbone, why_no_pixels
from metashot.utils.errors import UserError

OF_THE_TASKS = (*DATA_SETTINGS, "way", "shot", "query")


@dataclass(frozen=True)
class Subject:
    tested: RunSettings  # the tasks' shape, and the arithmetic
    inputs: Inputs
    head: Head | None = None
    trained: Trained | None = None  # the run whose learner is scored
    is_own_data: bool = False  # whether it is the data that the run was trained on
    is_read_differently: bool = False
    inductive: bool = False
    under: Trained | None = None  # the run whose features a head takes

    @property
    def name(self) -> str:
        return self.trained.checkpoint.run.preset if self.trained else self.predictor.name

    @property
    def settings(self) -> dict[str, Any]:
        """To record."""
        if self.trained:
            return asdict(self.trained.checkpoint.run.settings)
        assert self.head
        return {name: getattr(self.tested, name) for name in ("dataset", *OF_THE_TASKS)} | asdict(self.head)

    @cached_property
    def predictor(self) -> Predictor:
        if self.head:
            return self.head
        assert self.trained
        assert isinstance(self.tested, Settings)
        backbone = stored_backbone(self.trained) if self.tested.trains_backbone else None
        return restored_learner(self.trained.checkpoint, backbone, **({"inductive": True} if self.inductive else {}))

    @cached_property
    def features(self) -> Inputs:
        """For the baseline."""
        return _on_own_features(self.trained, self.inputs) if self.trained else self.inputs


def _options(tested: RunSettings, split: str) -> dict[str, Any]:
    return tested.data_options | ({"class_split": ALL} if split == ALL else {})


def _on_own_features(trained: Trained, inputs: Inputs) -> Inputs:
    if len(trained.checkpoint.run.data["row_shape"]) == 1:
        return inputs
    return replace(inputs, backbone=backbone_of(trained, inputs.sample), pixels=None)


def _on_own_data(trained: Trained, asked: Evaluation, changes: dict[str, object]) -> Subject:
    run = trained.checkpoint.run
    if fixed := [name for name in changes if name in DATA_SETTINGS]:
        raise UserError(f"--set: {fixed[0]} is the run's own. To test on other data, add --dataset.")
    inputs = inputs_of(trained, asked.data_dir)
    is_read_differently = run.check_data(inputs.described().provenance(), inputs.root, trained.checkpoint.path)
    if not isinstance(run.settings, Settings):  # pre-training's own data lacks the test classes
        inputs = read_inputs(run.settings.dataset, inputs.root, **_options(run.settings, asked.split))
    elif asked.split == ALL:
        inputs = inputs_of(trained, asked.data_dir, class_split=ALL, recorded_split=None)
    tested = override(run.settings, changes)
    return Subject(tested, inputs, trained=trained, is_own_data=True, is_read_differently=is_read_differently)


def _place_of_other_data(trained: Trained, tested: RunSettings, data_dir: DataDir) -> DataDir:
    """Without `data_dir`, the run's own is tried before the default."""
    if data_dir or not trained.data_dir or tested.source.needs_data_dir:
        return data_dir
    return None if why_missing(tested.dataset, data_root(trained.data_dir)[0], False) else trained.data_dir


def _on_named_data(trained: Trained, asked: Evaluation, changes: dict[str, object]) -> Subject:
    run, name = trained.checkpoint.run, dataset_name(asked.dataset or "")
    if "image_size" in changes:
        raise UserError("--set: a run takes images of the size that it was trained on. Leave image_size out.")
    keeps_its_split = name == run.settings.dataset and not run.settings.source.needs_data_dir  # of a benchmark
    plain = {setting: getattr(RunSettings(), setting) for setting in DATA_SETTINGS if setting != "image_size"}
    tested = override(run.settings, {"dataset": name, **({} if keeps_its_split else plain), **changes})
    sees_pixels = len(run.data["row_shape"]) == 3
    backbone = stored_backbone(trained) if tested.source.holds_images else None
    if tested.source.holds_images and not (backbone or sees_pixels):
        raise UserError(why_no_pixels(run))
    pixels = (backbone.pixels if backbone else pixels_of(run)) if sees_pixels else None
    data_dir = _place_of_other_data(trained, tested, asked.data_dir)
    inputs = read_inputs(name, data_dir, backbone, pixels, **_options(tested, asked.split))
    if not tested.source.holds_images and list(inputs.files.row_shape) != run.data["row_shape"]:
        raise UserError(
            f"{name} has {inputs.files.row_shape[0]} features, and this run takes {run.data['row_shape'][0]}."
        )
    is_own_data = run.change_in(inputs.described().provenance(), READ_IN_TRAINING) is None
    return Subject(tested, inputs, trained=trained, is_own_data=is_own_data)


def _on_data_for(trained: Trained, asked: Evaluation, changes: dict[str, object]) -> Subject:
    return (_on_named_data if asked.dataset else _on_own_data)(trained, asked, changes)


def run_subject(trained: Trained, asked: Evaluation) -> Subject:
    own = trained.checkpoint.run.settings
    assert isinstance(own, Settings)
    if others := [name for name in asked.changes if name not in OF_THE_TASKS]:
        raise UserError(f"--set: a trained run's {others[0]} cannot change. It takes: {', '.join(OF_THE_TASKS)}.")
    shape = override(own, asked.changes)
    if has_fixed_way(own) and shape.way != own.way:
        raise UserError(
            f"--way={shape.way}: this run's output layer has one unit for each of the {own.way} classes "
            f"that it was trained to tell apart. Leave --way out, or train with --set=way={shape.way}."
        )
    check_memory(shape, shape.way * shape.query, shape.backbone, copies=1)
    return replace(_on_data_for(trained, asked, asked.changes), inductive=asked.inductive)


def head_subject(method: str, trained: Trained | None, asked: Evaluation) -> Subject:
    kind = head_named(method)
    of_tasks = {name: value for name, value in asked.changes.items() if name in OF_THE_TASKS}
    of_head = {name: value for name, value in asked.changes.items() if name not in OF_THE_TASKS}
    head = override(kind(), {**(kind.under_imbalance if asked.imbalance else {}), **of_head})
    if trained:
        of_run = _on_data_for(trained, asked, of_tasks)
        inputs = _on_own_features(trained, of_run.inputs)
        return Subject(of_run.tested, inputs, head, None, of_run.is_own_data, of_run.is_read_differently, under=trained)
    tested = override(RunSettings(), {"dataset": asked.dataset, **of_tasks})
    found = None if asked.backbone is None else find_backbone(asked.backbone, usual_pixels(tested, asked.data_dir))
    backbone = found and backbone_for(found, tested, asked.data_dir)
    inputs = read_inputs(tested.dataset, asked.data_dir, backbone, **_options(tested, asked.split))
    check_all_have_effect(tested, of_tasks, inputs.files)
    return Subject(tested, inputs, head, under=found if isinstance(found, Trained) else None)
