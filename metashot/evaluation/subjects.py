"""What is to be scored, and on what: a run, a head, or a head on a run's backbone. Finding that embeds nothing."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from metashot.backbones.text import check_has_text_tower, text_vectors
from metashot.data.catalogue import dataset_name
from metashot.data.caveats import Caveat
from metashot.data.class_words import USUAL_PROMPT, read_class_words, texts_of
from metashot.evaluation.request import EvaluationRequest
from metashot.execution.memory import check_memory
from metashot.heads.base import Head
from metashot.heads.catalogue import head_named
from metashot.heads.fine_tuning import Tuner
from metashot.heads.named import NamedHead
from metashot.heads.predictor import Predictor
from metashot.inputs.backbones import backbone_for, find_backbone, usual_pixels
from metashot.inputs.reading import Inputs, inputs_of, read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.methods.catalogue import check_takes_any_way, has_fixed_way
from metashot.presets.overrides import check_all_have_effect, override
from metashot.presets.settings import DATA_SETTINGS, RunSettings, Settings
from metashot.runs.folder import READ_IN_TRAINING, Trained
from metashot.runs.restoring import backbone_of, pixels_of, restored_learner, stored_backbone, why_no_pixels
from metashot.utils.errors import UserError
from metashot.utils.flags import Change, Flag

OF_THE_TASKS = (*DATA_SETTINGS, "way", "shot", "query")


@dataclass(frozen=True)
class Subject:
    task_settings: RunSettings  # the tasks' shape, and the arithmetic
    inputs: Inputs
    head: Head | None = None
    trained: Trained | None = None  # the run whose learner is scored
    is_own_data: bool = False  # whether it is the data that the run was trained on
    data_caveats: Sequence[Caveat] = ()  # if that data is no longer as the run recorded it
    inductive: bool = False
    under: Trained | None = None  # the run whose features a head takes
    class_texts: dict[str, str] | None = None  # for a head that takes the classes' names

    @property
    def name(self) -> str:
        return self.trained.checkpoint.run.preset if self.trained else self.predictor.name

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that its result records."""
        if self.trained:
            return asdict(self.trained.checkpoint.run.settings)
        assert self.head
        return {name: getattr(self.task_settings, name) for name in ("dataset", *OF_THE_TASKS)} | asdict(self.head)

    @property
    def test_settings(self) -> dict[str, Any]:
        """The settings that act only in testing, where they differ from the run's own."""
        if not self.trained:
            return {}
        own = self.trained.run.settings
        given = {name: getattr(self.task_settings, name) for name in own.only_in_testing}
        return {name: value for name, value in given.items() if value != getattr(own, name)}

    @cached_property
    def predictor(self) -> Predictor:
        if self.head:
            return self.head
        assert self.trained
        assert isinstance(self.task_settings, Settings)
        backbone = stored_backbone(self.trained) if self.task_settings.trains_backbone else None
        return restored_learner(
            self.trained.checkpoint, backbone, **self.test_settings, **({"inductive": True} if self.inductive else {})
        )

    @cached_property
    def baseline_inputs(self) -> Inputs:
        if self.head and self.head.trains_backbone:
            return replace(self.inputs, pixels=None)
        return _on_own_features(self.trained, self.inputs) if self.trained else self.inputs

    @cached_property
    def tuner(self) -> Tuner:
        """For a head that fine-tunes the backbone."""
        assert self.inputs.backbone
        return Tuner(self.inputs.backbone.build())

    def name_vectors(self, classes: Sequence[str]) -> np.ndarray:
        assert self.inputs.backbone
        assert self.class_texts
        return text_vectors(self.inputs.backbone, [self.class_texts[name] for name in classes])


def _on_own_features(trained: Trained, inputs: Inputs) -> Inputs:
    if len(trained.checkpoint.run.data["row_shape"]) == 1:
        return inputs
    return replace(inputs, backbone=backbone_of(trained, inputs.sample), pixels=None)


def _on_own_data(trained: Trained, asked: EvaluationRequest, changes: dict[str, object]) -> Subject:
    run = trained.checkpoint.run
    if fixed := [name for name in changes if name in DATA_SETTINGS]:
        raise UserError(f"{Flag('set')}: {fixed[0]} is the run's own. To test on other data, add {Flag('dataset')}.")
    spec = resolve_data(run.settings, asked.data_dir, trained.run)
    inputs = inputs_of(trained, spec)
    caveats = run.check_data(inputs.described().provenance(), spec.root, trained.checkpoint.path)
    scored = resolve_data(run.settings, asked.data_dir, trained.run, split=asked.split)
    if not isinstance(run.settings, Settings):  # pre-training's own data lacks the test classes
        inputs = read_inputs(scored)
    elif scored != spec:
        inputs = inputs_of(trained, scored)
    return Subject(override(run.settings, changes), inputs, trained=trained, is_own_data=True, data_caveats=caveats)


def _on_named_data(trained: Trained, asked: EvaluationRequest, changes: dict[str, object]) -> Subject:
    run, name = trained.checkpoint.run, dataset_name(asked.dataset or trained.run.settings.dataset)
    if "image_size" in changes:
        raise UserError(f"{Flag('set')}: a run takes images of the size that it was trained on. Leave image_size out.")
    keeps_its_split = name == run.settings.dataset and not run.settings.source.needs_data_dir  # of a benchmark
    keeps_its_split |= not asked.dataset
    plain = {setting: getattr(RunSettings(), setting) for setting in DATA_SETTINGS if setting != "image_size"}
    tested = override(run.settings, {"dataset": name, **({} if keeps_its_split else plain), **changes})
    sees_pixels = len(run.data["row_shape"]) == 3
    backbone = stored_backbone(trained) if tested.source.holds_images else None
    if tested.source.holds_images and not (backbone or sees_pixels):
        raise UserError(why_no_pixels(run))
    pixels = (backbone.pixels if backbone else pixels_of(run)) if sees_pixels else None
    spec = resolve_data(
        tested, asked.data_dir, trained.run, is_runs_own=not asked.dataset, split=asked.split, all_way=asked.all_way
    )
    inputs = read_inputs(spec, backbone, pixels)
    if not tested.source.holds_images and list(inputs.files.row_shape) != run.data["row_shape"]:
        raise UserError(
            f"{name} has {inputs.files.row_shape[0]} features, and this run takes {run.data['row_shape'][0]}."
        )
    is_own_data = trained.is_run and run.change_in(inputs.described().provenance(), READ_IN_TRAINING) is None
    return Subject(tested, inputs, trained=trained, is_own_data=is_own_data)


def _on_data_for(trained: Trained, asked: EvaluationRequest, changes: dict[str, object]) -> Subject:
    if asked.all_way and not asked.dataset:
        raise UserError(
            f"{Flag('all_way')} needs a {Flag('dataset')} whose train and test parts have the same classes."
        )
    return (_on_named_data if asked.dataset or not trained.is_run else _on_own_data)(trained, asked, changes)


def run_subject(trained: Trained, asked: EvaluationRequest) -> Subject:
    own = trained.checkpoint.run.settings
    assert isinstance(own, Settings)
    may_change = (*OF_THE_TASKS, *own.only_in_testing)
    if others := [name for name in asked.changes if name not in may_change]:
        raise UserError(f"{Flag('set')}: a trained run's {others[0]} cannot change. It takes: {', '.join(may_change)}.")
    shape = override(own, asked.changes)
    if has_fixed_way(own) and shape.way != own.way:
        raise UserError(
            f"{Flag('way', shape.way)}: this run's output layer has one unit for each of the {own.way} classes "
            f"that it was trained to tell apart. Leave {Flag('way')} out, or train with {Change('way', shape.way)}."
        )
    if asked.sampler:
        check_takes_any_way(own, trained.run.preset)
    check_memory(shape, shape.way * shape.query, shape.backbone, copies=1)
    return replace(_on_data_for(trained, asked, asked.changes), inductive=asked.inductive)


def _head_on_features(method: str, trained: Trained | None, asked: EvaluationRequest) -> Subject:
    kind = head_named(method)
    of_tasks = {name: value for name, value in asked.changes.items() if name in OF_THE_TASKS}
    of_head = {name: value for name, value in asked.changes.items() if name not in OF_THE_TASKS}
    head = override(kind(), {**(kind.under_imbalance if asked.imbalance else {}), **of_head})
    if trained:
        of_run = _on_data_for(trained, asked, of_tasks)
        inputs = _on_own_features(trained, of_run.inputs)
        return Subject(
            of_run.task_settings,
            inputs,
            head,
            None,
            of_run.is_own_data,
            of_run.data_caveats,
            under=trained if trained.is_run else None,
        )
    tested = override(RunSettings(), {"dataset": asked.dataset, **of_tasks})
    spec = resolve_data(tested, asked.data_dir, split=asked.split, all_way=asked.all_way)
    found = None if asked.backbone is None else find_backbone(asked.backbone, usual_pixels(spec))
    backbone = found and backbone_for(found, tested, spec)
    inputs = read_inputs(spec, backbone)
    check_all_have_effect(tested, of_tasks, inputs.files)
    return Subject(tested, inputs, head, under=found if isinstance(found, Trained) else None)


def _class_texts(subject: Subject, asked: EvaluationRequest) -> dict[str, str]:
    """Words each class that will be scored or validated on."""
    check_has_text_tower(subject.inputs.backbone, subject.name)
    files = subject.inputs.files
    splits = ["train"] if asked.all_way else [asked.split, *(["val"] if asked.tune else [])]
    classes = [name for split in splits for name in files.split(split).classes]
    given = read_class_words(Path(asked.class_names).expanduser(), classes) if asked.class_names else {}
    return dict(zip(classes, texts_of(classes, given, asked.prompt or USUAL_PROMPT), strict=True))


def head_subject(method: str, trained: Trained | None, asked: EvaluationRequest) -> Subject:
    subject = _head_on_features(method, trained, asked)
    assert subject.head
    if isinstance(subject.head, NamedHead):
        return replace(subject, class_texts=_class_texts(subject, asked))
    if not subject.head.trains_backbone:
        return subject
    backbone = subject.inputs.backbone
    if not backbone:
        raise UserError(f"{method} trains a backbone on each task's images. Give images, and a {Flag('backbone')}.")
    backbone.check_is_tensorflows("be fine-tuned")
    return replace(subject, inputs=replace(subject.inputs, pixels=backbone.pixels))
