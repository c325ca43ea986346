"""What the commands do, as functions. Imports wait inside them, so that `--help` needs no TensorFlow."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from metashot.configs.feature_settings import SHUFFLES, AwgimSettings
from metashot.configs.limits import MAX_SEED, MAX_TASKS, check_choice, check_image_size, check_range
from metashot.configs.overrides import default_workdir, override
from metashot.configs.presets import ALL_PRESETS, PRESETS, PRETRAINING_PRESETS, preset
from metashot.configs.settings import RunSettings, Settings
from metashot.data.labelled import SPLITS
from metashot.errors import UserError

PathLike = str | os.PathLike[str]


def prepare(
    config: str, *, data_dir: PathLike | None = None, settings: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """Download, check and cache a preset's data, and its backbone's features. Returns its provenance."""
    from metashot.inputs import load_inputs

    chosen = override(preset(config, ALL_PRESETS), settings or {})
    return load_inputs(config, chosen, data_dir, download_anywhere=True).dataset.provenance()


def _train(
    config: str,
    unchanged: RunSettings,
    workdir: PathLike | None,
    data_dir: PathLike | None,
    budget: Mapping[str, object],
    varied: Mapping[str, object],
    device: str,
) -> Path:
    chosen = override(unchanged, {**varied, **budget})
    path = Path(workdir).expanduser() if workdir else default_workdir(config, chosen, list(varied))

    from metashot.inputs import attachments, load_inputs
    from metashot.training.checkpoint import Run
    from metashot.training.devices import all_devices
    from metashot.training.loop import Trainer
    from metashot.training.meta_training import MetaTraining
    from metashot.training.pretraining import Pretraining
    from metashot.training.run_folder import RunFolder

    folder, devices = RunFolder(path), all_devices(device)
    devices.share(chosen.batch_size)
    with devices.in_use("image_size"):
        inputs = load_inputs(config, chosen, data_dir, path if folder.has_begun else None)
    run = Run(config, chosen, inputs.dataset.provenance(), str(inputs.root))
    kind: Any = MetaTraining if isinstance(chosen, Settings) else Pretraining
    with devices.in_use(kind.memory_settings, chosen.precision):
        Trainer(run, kind(chosen, inputs.dataset, devices), folder, attachments(inputs)).train()
    return path


def train(
    config: str,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
) -> Path:
    """Meta-train a preset, or go on with the run in `workdir`. Returns the run folder."""
    budget, varied = _given(steps=steps, batch_size=batch_size), {**(settings or {}), **_given(seed=seed)}
    return _train(config, preset(config, PRESETS), workdir, data_dir, budget, varied, device)


def pretrain(
    config: str,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
) -> Path:
    """Pre-train a backbone, or go on with the run in `workdir`. Returns the run folder."""
    budget, varied = _given(steps=steps, batch_size=batch_size), {**(settings or {}), **_given(seed=seed)}
    return _train(config, preset(config, PRETRAINING_PRESETS), workdir, data_dir, budget, varied, device)


def embed(
    backbone: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    image_size: int = 0,
    split_seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """Write a backbone's features of `images` to the folder `out`, in LEO's layout. Returns their provenance."""
    check_image_size("--image_size", image_size)
    check_range("--split_seed", split_seed, 0, MAX_SEED)

    from metashot.backbones.leo_layout import write_features
    from metashot.backbones.naming import open_backbone
    from metashot.inputs import images_to_embed
    from metashot.training.devices import one_device

    with one_device(device).in_use("--image_size"):
        opened = open_backbone(os.fspath(backbone)).at_size(image_size)
        dataset = images_to_embed(os.fspath(images), opened, split_seed)
        return write_features(dataset, opened, Path(out).expanduser()).provenance()


def evaluate(
    ckpt: PathLike,
    *,
    data_dir: PathLike | None = None,
    split: str = "test",
    tasks: int = 600,
    way: int | None = None,
    shot: int | None = None,
    query: int | None = None,
    seed: int = 0,
    inductive: bool = False,
    shuffle: str | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Score a run folder or a checkpoint file. Returns the content of the result file."""
    from metashot.training.run_folder import open_trained

    check_choice("--split", split, SPLITS)
    check_range("--tasks", tasks, 2, MAX_TASKS)
    check_range("--seed", seed, 0, MAX_SEED)
    trained = open_trained(Path(ckpt).expanduser(), scored=True)
    run = trained.checkpoint.run
    assert isinstance(run.settings, Settings)
    if shuffle:
        check_choice("--shuffle", shuffle, SHUFFLES)
        if not isinstance(run.settings, AwgimSettings) or run.settings.encoding == "support_only":
            raise UserError(f"--shuffle: {ckpt} generates no weights for each query. It takes an AWGIM run.")
    if run.settings.fixed_way and way not in (None, run.settings.way):
        raise UserError(
            f"--way={way}: this run's output layer has one unit for each of the {run.settings.way} classes that it was "
            f"trained to tell apart. Leave --way out, or train with --set=way={way}."
        )
    tested = override(run.settings, _given(way=way, shot=shot, query=query, inductive=inductive or None))

    from metashot.inputs import load_inputs
    from metashot.reports.papers import compare_with_paper
    from metashot.training.devices import one_device
    from metashot.training.scoring import score_run

    devices = one_device(device)
    with devices.in_use("the run's image_size"):
        dataset = load_inputs(run.preset, run.settings, data_dir or trained.data_dir, trained.folder).dataset
    with devices.in_use("--way, --shot or --query", tested.precision):
        result = score_run(trained, tested, dataset, split, tasks, seed, devices, shuffle)
    return result | {"paper": compare_with_paper(result)}


def compare(
    *runs: PathLike,
    data_dir: PathLike | None = None,
    split: str = "test",
    tasks: int = 600,
    shot: int | None = None,
    query: int | None = None,
    seed: int = 0,
    inductive: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """The paired differences of run folders, checkpoints or result files, on the first one's tasks."""
    from metashot.reports.comparison import compare_results
    from metashot.reproduction.pairing import results_on_same_tasks

    if len(runs) < 2:
        raise UserError("Name at least two runs, as in `metashot compare runs/first runs/second`.")
    check_choice("--split", split, SPLITS)
    score = partial(evaluate, tasks=tasks, inductive=inductive, device=device)
    given = _given(split=split, seed=seed, shot=shot, query=query)
    return compare_results(results_on_same_tasks([os.fspath(run) for run in runs], score, data_dir, **given))


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
