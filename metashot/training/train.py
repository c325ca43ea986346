"""From a command's arguments to a run that trains."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from metashot.data.catalogue import with_dataset_located
from metashot.data.leaks import sample_of
from metashot.data.tasks import TaskShape, check_possible
from metashot.execution.memory import check_memory
from metashot.presets.catalogue import preset
from metashot.presets.overrides import check_all_have_effect, default_workdir, override
from metashot.presets.settings import RunSettings, Settings
from metashot.presets.settings_file import read_config
from metashot.runs.checkpoint import Run
from metashot.runs.folder import BACKBONE_FILE, READ_IN_TRAINING, RunFolder
from metashot.runs.inputs import DataDir, Inputs, load_inputs
from metashot.utils.console import waiting
from metashot.utils.errors import UserError
from metashot.utils.outputs import PathLike
from metashot.utils.randomness import private_randomness


def _name_of_model(model: Any, with_weights: bool) -> str:
    """Equal for a model that is built again, so that the same script resumes its run."""
    digest = hashlib.sha256(repr([type(layer).__name__ for layer in model._flatten_layers()]).encode())
    for weight in model.weights if with_weights else ():
        digest.update(weight.numpy().tobytes())
    return f"keras://{digest.hexdigest()[:12]}"


def _default_folder(config: str, settings: RunSettings, varied: list[str]) -> RunFolder:
    """Its name has the batch size only if a run of another size took the plain one."""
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
    run = Run(config, settings, inputs.dataset.provenance(), str(inputs.root), users_code=code)
    validation = inputs.files.splits.get("val")
    seen_images = sample_of(inputs.files.split(split) for split in run.trained_on)
    return replace(run, seen_images=seen_images, validation_images=sample_of([validation]) if validation else None)


def _run_on(inputs: Inputs, config: str, settings: RunSettings, earlier: Run | None, folder: RunFolder) -> Run:
    """The record of a new run, or of the `earlier` one as it goes on."""
    is_read_differently = earlier and earlier.check_data(
        inputs.described().provenance(), inputs.root, folder.path, READ_IN_TRAINING
    )
    run = new_run(inputs, config, settings)
    if not earlier:
        return run
    earlier_data = earlier.data if is_read_differently else earlier.earlier_data
    return replace(run, users_code=earlier.users_code, recorded_split=earlier.recorded_split, earlier_data=earlier_data)


@private_randomness()
def start(
    config: PathLike | None,
    presets: Mapping[str, RunSettings],
    workdir: PathLike | None,
    data_dir: DataDir,
    budget: Mapping[str, object],
    varied: Mapping[str, Any],
    device: str,
) -> Path:
    """With no `config`, the run in `workdir` goes on with its own settings."""
    folder = RunFolder(Path(workdir).expanduser()) if workdir else None
    given, suffixed = read_config(config) if config else None, list(varied)
    varied, data_dir = with_dataset_located({**(given.changes if given else {}), **varied}, data_dir)
    if given:
        name, unchanged = given.preset, preset(given.preset, presets)
    elif folder and (newest := folder.newest()):
        name, unchanged, data_dir = newest.run.preset, newest.run.settings, data_dir or newest.run.data_dir
    else:
        raise UserError("--config is missing. Name a preset (--list shows them), or the --workdir of a run to extend.")
    model = varied["backbone"] if hasattr(varied.get("backbone"), "weights") else None
    chosen = override(unchanged, {**varied, **budget, **({} if model is None else {"backbone": "keras://"})})
    if model is not None and isinstance(chosen, Settings):
        chosen = replace(chosen, backbone=_name_of_model(model, with_weights=not chosen.trains_backbone))
    folder = folder or _default_folder(given.name if given else name, chosen, suffixed)
    folder.check()
    earlier = newest.run if (newest := folder.newest()) else None
    changed = [] if earlier else [key for key in varied if getattr(chosen, key) != getattr(unchanged, key)]
    check_all_have_effect(chosen, changed)
    folder.starting_point(chosen)  # other settings are refused before any data is read

    from metashot.backbones.backbone import Backbone
    from metashot.execution.devices import all_devices
    from metashot.execution.gpu_memory import until_it_fits
    from metashot.heads.predictor import check_inductive
    from metashot.runs.backbones import backbone_for
    from metashot.training.loop import Trainer

    devices, backbone = all_devices(device), None
    images = devices.share(chosen.batch_size)
    if isinstance(chosen, Settings):
        images = chosen.training_shape[0] * sum(chosen.training_shape[1:])
        if earlier and earlier.data.get("backbone") and (folder.path / BACKBONE_FILE).exists():
            backbone = Backbone.load(folder.path / BACKBONE_FILE)
        elif model is not None:
            backbone = backbone_for(model, chosen, data_dir)
    if devices.kind == "cpu":
        check_memory(chosen, images, getattr(chosen, "backbone", None) or getattr(chosen, "architecture", ""))
    with devices.in_use("image_size"):
        inputs = load_inputs(chosen, data_dir, backbone, earlier)
        check_all_have_effect(chosen, changed, inputs.files)
        if isinstance(chosen, Settings):  # before any embedding, which may take hours
            check_possible(inputs.files.split("train"), TaskShape(*chosen.training_shape))
            check_possible(inputs.files.split("val"), TaskShape(chosen.way, chosen.shot, chosen.query))
        run = _run_on(inputs, name, chosen, earlier, folder)
    with devices.in_use(chosen.memory_settings, chosen.precision):
        with waiting("Building the model"):
            job = make_job(chosen, inputs, devices)
        if getattr(chosen, "inductive", False):
            check_inductive(job.learner, "inductive=true")
        # A step that ran out of memory may be half applied, so each attempt starts from the last checkpoint.
        until_it_fits(lambda: Trainer(run, job, folder, inputs.attachments()).train(), job.take_less_memory)
    return folder.path
