"""What the commands do, as functions. Imports wait inside them, so that `--help` needs no TensorFlow."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metashot.configs import presets
from metashot.configs.overrides import default_workdir, override
from metashot.configs.settings import MAX_SEED, MAX_TASKS, Settings, check_choice, check_range
from metashot.errors import UserError

if TYPE_CHECKING:
    from metashot.data.labelled import Dataset

PathLike = str | os.PathLike[str]


def _load(settings: Settings, data_dir: PathLike | None, download_anywhere: bool = False) -> tuple["Dataset", Path]:
    if settings.dataset == "folder" and not data_dir:
        raise UserError("--data_dir is missing. Name the folder that holds your class folders.")

    from metashot.data.catalogue import load_dataset
    from metashot.data.locations import default_data_root

    root = Path(data_dir).expanduser().absolute() if data_dir else default_data_root()
    download = download_anywhere or root == default_data_root()
    return load_dataset(settings.dataset, root, download, **settings.data_options), root


def prepare(
    config: str, *, data_dir: PathLike | None = None, settings: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """Download, check and cache a preset's data. Returns its provenance."""
    chosen = override(presets.preset(config), settings or {})
    return _load(chosen, data_dir, download_anywhere=True)[0].provenance()


def train(
    config: str,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> Path:
    """Train a preset, or go on with the run in `workdir`. Returns the run folder."""
    varied = {**(settings or {}), **_given(seed=seed)}
    chosen = override(presets.preset(config), {**varied, **_given(steps=steps, batch_size=batch_size)})
    folder = Path(workdir).expanduser() if workdir else default_workdir(config, chosen, list(varied))
    dataset, root = _load(chosen, data_dir)

    from metashot.training.loop import train_run

    train_run(config, chosen, dataset, root, folder)
    return folder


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
) -> dict[str, Any]:
    """Score a run folder or a checkpoint file. Returns the content of the result file."""
    from metashot.training.run_folder import open_trained

    check_choice("--split", split, ("train", "val", "test"))
    check_range("--tasks", tasks, 2, MAX_TASKS)
    check_range("--seed", seed, 0, MAX_SEED)
    trained = open_trained(Path(ckpt).expanduser())
    run = trained.checkpoint.run
    if run.settings.fixed_way and way not in (None, run.settings.way):
        raise UserError(
            f"--way={way}: this run's output layer has one unit for each of the {run.settings.way} classes that it was "
            f"trained to tell apart. Leave --way out, or train with --set=way={way}."
        )
    tested = override(run.settings, _given(way=way, shot=shot, query=query, inductive=inductive or None))
    dataset, _ = _load(run.settings, data_dir or trained.data_dir)

    from metashot.reports.papers import compare_with_paper
    from metashot.training.scoring import score_run

    result = score_run(trained, tested, dataset, split, tasks, seed)
    return result | {"paper": compare_with_paper(result)}


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
