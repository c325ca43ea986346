"""From a command's arguments to a run that trains."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from metashot.data.leaks import sample_of
from metashot.data.spec import DataSpec
from metashot.data.tasks import TaskShape, check_possible
from metashot.execution.memory import check_memory
from metashot.inputs.loading import check_backbone_fits_data, load_inputs
from metashot.inputs.reading import Inputs, training_inputs
from metashot.inputs.resolving import resolve_data, with_dataset_located
from metashot.presets.catalogue import full_budget_of, preset
from metashot.presets.overrides import check_all_have_effect, default_workdir, override
from metashot.presets.settings import RunSettings, Settings
from metashot.presets.settings_file import read_config
from metashot.runs.checkpoint import Run
from metashot.runs.folder import BACKBONE_FILE, READ_IN_TRAINING, RunFolder
from metashot.utils.console import waiting
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import PathLike
from metashot.utils.randomness import private_randomness


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of `metashot.train` or `pretrain`. With no `config`, the run in `workdir` goes on as it was."""

    config: PathLike | None
    presets: Mapping[str, RunSettings]  # among which `config` is looked up
    workdir: PathLike | None
    data_dir: PathLike | None
    budget: Mapping[str, object]  # changes that leave the run folder's name as it is
    varied: Mapping[str, Any]  # all other changes to the settings
    device: str


@dataclass(frozen=True)
class _Resolved:
    """What a request comes to, before any data is read."""

    preset: str
    settings: RunSettings
    changed: list[str]  # the settings that the user gave a new run
    spec: DataSpec
    folder: RunFolder
    earlier: Run | None  # the run that goes on
    keras_backbone: Any  # a model in memory, or None


def _name_of_model(model: Any, with_weights: bool) -> str:
    """Gives a name that is equal for a model that is built again, so that the same script resumes its run."""
    digest = hashlib.sha256(repr([type(layer).__name__ for layer in model._flatten_layers()]).encode())
    for weight in model.weights if with_weights else ():
        digest.update(weight.numpy().tobytes())
    return f"keras://{digest.hexdigest()[:12]}"


def _default_folder(config: str, settings: RunSettings, varied: list[str]) -> RunFolder:
    """Names the run folder, with the batch size only if a run of another size took the plain name."""
    plain, sized = (RunFolder(default_workdir(config, settings, names)) for names in (varied, [*varied, "batch_size"]))
    there = plain.newest()
    return sized if sized.has_begun or (there and there.run.settings.batch_size != settings.batch_size) else plain


def make_job(settings: RunSettings, inputs: Inputs, devices: Any) -> Any:
    from metashot.training.meta_training import MetaTraining
    from metashot.training.pretraining import Pretraining

    if not isinstance(settings, Settings):
        return Pretraining(settings, inputs.dataset, devices)  # type: ignore[arg-type]
    return MetaTraining(settings, inputs.dataset, devices, inputs.backbone.build if inputs.backbone else None)


def new_run(inputs: Inputs, config: str, settings: RunSettings) -> Run:
    from metashot.runs.restoring import code_behind

    code = code_behind(settings, inputs.backbone)
    run = Run(
        config,
        settings,
        inputs.dataset.provenance(),
        str(inputs.spec.root),
        users_code=code,
        full_budget=full_budget_of(config),
    )
    validation = inputs.files.splits.get("val")
    seen_images = sample_of(inputs.files.split(split) for split in run.trained_on)
    return replace(run, seen_images=seen_images, validation_images=sample_of([validation]) if validation else None)


def _with_changes(settings: RunSettings, changes: Mapping[str, Any], keras_backbone: Any) -> RunSettings:
    if keras_backbone is None:
        return override(settings, changes)
    chosen = override(settings, {**changes, "backbone": "keras://"})
    assert isinstance(chosen, Settings)
    return replace(chosen, backbone=_name_of_model(keras_backbone, with_weights=not chosen.trains_backbone))


def _resolve(asked: TrainingRequest) -> _Resolved:
    """Finds the settings, the run folder and the data. It refuses a folder that holds a run with other settings."""
    folder = RunFolder(Path(asked.workdir).expanduser()) if asked.workdir else None
    config = read_config(asked.config) if asked.config else None
    varied, data_dir = with_dataset_located({**(config.changes if config else {}), **asked.varied}, asked.data_dir)
    if config:
        name = config.preset
        base = preset(name, asked.presets)
    elif folder and (newest := folder.newest()):
        name = newest.run.preset
        base = newest.run.settings
    else:
        raise UserError(
            f"{Flag('config')} is missing. Name a preset (--list shows them), or the {Flag('workdir')} of a run to "
            "extend."
        )
    keras_backbone = varied["backbone"] if hasattr(varied.get("backbone"), "weights") else None
    settings = _with_changes(base, {**varied, **asked.budget}, keras_backbone)
    folder = folder or _default_folder(config.name if config else name, settings, list(asked.varied))
    folder.check()
    changed = [] if folder.has_begun else [key for key in varied if getattr(settings, key) != getattr(base, key)]
    check_all_have_effect(settings, changed)
    checkpoint = folder.starting_point(settings)
    earlier = checkpoint.run if checkpoint else None
    check_backbone_fits_data(settings)
    # A command that names its preset finds its data as it did the first time, also on another machine.
    spec = resolve_data(settings, data_dir, replace(earlier, data_dir="") if earlier and config else earlier)
    return _Resolved(name, settings, changed, spec, folder, earlier, keras_backbone)


def _check_fits_in_memory(settings: RunSettings, devices: Any) -> None:
    images = devices.share(settings.batch_size)
    if isinstance(settings, Settings):
        shape = settings.training_shape
        images = shape.way * (shape.shot + shape.query)
    if devices.kind == "cpu":
        check_memory(settings, images, getattr(settings, "backbone", None) or getattr(settings, "architecture", ""))


def _load_data(resolved: _Resolved) -> Inputs:
    """Reads the data, and refuses tasks that it cannot fill before any embedding, which may take hours."""
    from metashot.backbones.backbone import Backbone
    from metashot.inputs.backbones import backbone_for

    settings = resolved.settings
    stored = resolved.folder.path / BACKBONE_FILE
    if resolved.earlier and resolved.earlier.data.get("backbone") and stored.exists():
        inputs = training_inputs(settings, resolved.spec, Backbone.load(stored))
    elif resolved.keras_backbone is not None:
        inputs = training_inputs(
            settings, resolved.spec, backbone_for(resolved.keras_backbone, settings, resolved.spec)
        )
    else:
        inputs = load_inputs(settings, resolved.spec)
    check_all_have_effect(settings, resolved.changed, inputs.files)
    if isinstance(settings, Settings):
        check_possible(inputs.files.split("train"), settings.training_shape)
        check_possible(inputs.files.split("val"), TaskShape(settings.way, settings.shot, settings.query))
    return inputs


def _record(resolved: _Resolved, inputs: Inputs) -> Run:
    """Describes a new run, or the earlier one as it goes on. It refuses other data than the earlier one's."""
    from metashot.training.warm_start import with_inherited_images

    earlier = resolved.earlier
    run = with_inherited_images(new_run(inputs, resolved.preset, resolved.settings), earlier)
    if not earlier:
        return run
    found = inputs.described().provenance()
    caveats = earlier.check_data(found, inputs.spec.root, resolved.folder.path, READ_IN_TRAINING)
    return replace(
        run,
        users_code=earlier.users_code,
        full_budget=earlier.full_budget if earlier.preset == run.preset else run.full_budget,
        earlier_reading=earlier.earlier_reading.once_resumed(earlier.data, was_excused=bool(caveats)),
    )


def _train(run: Run, inputs: Inputs, folder: RunFolder, devices: Any) -> None:
    from metashot.execution.gpu_memory import until_it_fits
    from metashot.heads.predictor import check_inductive
    from metashot.training.loop import Trainer

    with waiting("Building the model"):
        job = make_job(run.settings, inputs, devices)
    if getattr(run.settings, "inductive", False):
        check_inductive(job.learner, "inductive=true")
    # A step that ran out of memory may be half applied, so each attempt starts from the last checkpoint.
    until_it_fits(lambda: Trainer(run, job, folder, inputs.attachments()).train(), job.take_less_memory)


@private_randomness()
def start(asked: TrainingRequest) -> Path:
    """Trains a run, and returns its folder."""
    resolved = _resolve(asked)
    settings = resolved.settings

    from metashot.execution.devices import all_devices  # a mistake is named before TensorFlow loads

    devices = all_devices(asked.device)
    _check_fits_in_memory(settings, devices)
    with devices.in_use("image_size"):
        inputs = _load_data(resolved)
        run = _record(resolved, inputs)
    with devices.in_use(settings.memory_settings, settings.precision):
        _train(run, inputs, resolved.folder, devices)
    return resolved.folder.path
