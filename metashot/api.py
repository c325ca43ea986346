"""What the commands do, as functions. Imports wait inside them, so that `--help` needs no TensorFlow."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from metashot.data.catalogue import SOURCES, image_set_in
from metashot.data.labelled import ALL, SPLITS
from metashot.data.protocol import Protocol
from metashot.data.tasks import TaskShape
from metashot.presets.catalogue import ALL_PRESETS, PRESETS, PRETRAINING_PRESETS, preset
from metashot.presets.limits import MAX_SEED, MAX_TASKS, MAX_WAY, check_choice, check_image_size, check_range
from metashot.presets.overrides import check_all_have_effect, override
from metashot.presets.settings import RunSettings, Settings
from metashot.runs.folder import open_trained
from metashot.runs.inputs import load_inputs, read_inputs
from metashot.training.train import start
from metashot.utils.errors import UserError
from metashot.utils.files import is_keras_file
from metashot.utils.outputs import OutputFile, PathLike, holds
from metashot.utils.randomness import private_randomness


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _protocol(split: str, seed: int, imbalance: float | None, outliers: int) -> Protocol:
    check_choice("--split", split, (*SPLITS, ALL))
    check_range("--seed", seed, 0, MAX_SEED)
    check_range("--imbalance", 1 if imbalance is None else imbalance, 0.01, 1e6)
    check_range("--outliers", outliers, 0, MAX_WAY)
    return Protocol(imbalance, outliers)


@private_randomness()
def prepare(
    config: str, *, data_dir: PathLike | None = None, settings: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """Downloads, checks and caches a preset's data, and its backbone's features. Returns the data's provenance."""
    chosen = override(preset(config, ALL_PRESETS), settings or {})
    inputs = load_inputs(chosen, data_dir, download_anywhere=True)
    check_all_have_effect(chosen, set(settings or ()) & {"class_split", "split_seed"}, inputs.files)
    return inputs.dataset.provenance()


@private_randomness()
def train(
    config: str | None = None,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    backbone: Any = None,
    device: str = "auto",
) -> Path:
    """Meta-trains the preset `config`, or goes on with the run in `workdir`. Returns the run folder.

    `settings` changes the preset's by name. `backbone` is the setting of that name, and may also be a Keras model.
    """
    varied = {**(settings or {}), **_given(seed=seed, backbone=backbone)}
    return start(config, PRESETS, workdir, data_dir, _given(steps=steps, batch_size=batch_size), varied, device)


@private_randomness()
def pretrain(
    config: str | None = None,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
) -> Path:
    """Pre-trains a backbone as an ordinary classifier, or goes on with the run in `workdir`. Returns the run folder."""
    budget, varied = _given(steps=steps, batch_size=batch_size), {**(settings or {}), **_given(seed=seed)}
    return start(config, PRETRAINING_PRESETS, workdir, data_dir, budget, varied, device)


@private_randomness()
def embed(
    backbone: Any,
    images: PathLike,
    out: PathLike,
    *,
    image_size: int = 0,
    split_seed: int = 0,
    class_split: str = "standard",
    device: str = "auto",
) -> dict[str, Any]:
    """Writes a backbone's features of `images` to the folder `out`, in LEO's layout. Returns their provenance.

    `images` is one data set's folder, or the name of one that needs no files.
    """
    check_image_size("--image_size", image_size)
    folder, out = Path(images).expanduser(), Path(out).expanduser()
    if not folder.is_dir() and os.fspath(images) not in SOURCES:
        raise UserError(f"--images: {folder} is not a folder. Name one that holds class folders, or a data set.")
    name, data_dir = (image_set_in(folder), folder) if folder.is_dir() else (os.fspath(images), None)
    chosen = RunSettings(dataset=name, image_size=image_size, class_split=class_split, split_seed=split_seed)

    from metashot.runs.backbones import open_backbone
    from metashot.runs.features import claim, write_features
    from metashot.training.devices import one_device

    with one_device(device).in_use("--image_size"):
        opened = open_backbone(backbone, chosen.source.pixels(image_size)).at_size(image_size)
        claim(out, {"backbone": opened.digest})
        inputs = read_inputs(name, data_dir, opened, **chosen.data_options)
        check_all_have_effect(chosen, ("class_split", "split_seed"), inputs.files)
        return write_features(inputs.files, opened, lambda: inputs.dataset, out).provenance()


@private_randomness()
def evaluate(
    ckpt: PathLike | None = None,
    *,
    method: str | None = None,
    dataset: str | None = None,
    backbone: Any = None,
    settings: Mapping[str, object] | None = None,
    data_dir: PathLike | None = None,
    split: str = "test",
    tasks: int = 600,
    way: int | None = None,
    shot: int | None = None,
    query: int | None = None,
    seed: int = 0,
    imbalance: float | None = None,
    outliers: int = 0,
    inductive: bool = False,
    shuffle: str | None = None,
    tune: bool = False,
    predictions: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Scores the run `ckpt`, or the head `method`, or that head on the run's backbone. Returns the result as a dict.

    `dataset` is the run's own by default. A head with no run works on the features of `backbone`, which may be a
    Keras model. `settings` changes the head's, and `tune` chooses them on the validation classes. `predictions` is a
    CSV file for every query's true and predicted class.
    """
    protocol = _protocol(split, seed, imbalance, outliers)
    check_range("--tasks", tasks, 2, MAX_TASKS)
    if not ckpt and not (method and dataset):
        raise UserError("--ckpt is missing. Name a run folder; or score a head with no run, by --method and --dataset.")
    if ckpt and backbone is not None:
        raise UserError("Give --backbone or --ckpt, not both: a run has its own backbone.")
    trained = open_trained(ckpt, scored=not method) if ckpt else None
    inputs = [ckpt, data_dir or (trained and trained.data_dir), backbone if isinstance(backbone, str | Path) else None]
    target = (
        OutputFile(predictions, "--predictions", holds(b"\xef\xbb\xbftask,file,true,predicted\r"), inputs)
        if predictions
        else None
    )
    changes = {**(settings or {}), **_given(way=way, shot=shot, query=query)}

    from metashot.evaluation.papers import compare_with_paper
    from metashot.evaluation.scoring import Tasks, score, tuned
    from metashot.evaluation.subjects import head_subject, run_subject
    from metashot.heads.predictor import check_inductive
    from metashot.training.devices import one_device

    devices, drawn, tuning = one_device(device), Tasks(split, tasks, seed, protocol), None
    with devices.in_use("image_size"):
        if method:
            subject = head_subject(method, trained, backbone, dataset, data_dir, split, changes)
        else:
            assert trained
            subject = run_subject(trained, dataset, data_dir, split, changes, inductive)
    if shuffle:
        if imbalance or outliers:
            raise UserError("--shuffle takes balanced tasks with no outliers.")
        subject = replace(subject, predictor=subject.predictor.shuffled(shuffle))
    elif inductive:
        check_inductive(subject.predictor, "--inductive")
    with devices.in_use("--way, --shot or --query", "float32" if method else subject.tested.precision):
        if tune:
            subject, tuning = tuned(subject, changes, drawn, devices)
        result = score(subject, drawn, devices, target) | {"shuffle": shuffle, "tuning": tuning}
    return result | {"paper": compare_with_paper(result) if subject.is_own_data else None}


@private_randomness()
def compare(
    *runs: PathLike,
    data_dir: PathLike | None = None,
    split: str = "test",
    tasks: int = 600,
    shot: int | None = None,
    query: int | None = None,
    seed: int = 0,
    imbalance: float | None = None,
    outliers: int = 0,
    inductive: bool = False,
    out: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """The paired differences of run folders, checkpoints or result files, on the first one's tasks.

    Runs that differ only in their seed are also averaged. `out` is the start of the names of tables and a plot.
    """
    from metashot.experiments.comparison import by_seeds, compare_results
    from metashot.experiments.leaderboard import Leaderboard, TableFiles
    from metashot.experiments.pairing import results_on_same_tasks

    if len(runs) < 2:
        raise UserError("Name at least two runs, as in `metashot compare runs/first runs/second`.")
    protocol, files = _protocol(split, seed, imbalance, outliers), TableFiles(out, "--out", runs) if out else None
    score = partial(evaluate, tasks=tasks, inductive=inductive, device=device)
    given = _given(split=split, seed=seed, shot=shot, query=query) | protocol._asdict()
    named = results_on_same_tasks([os.fspath(run) for run in runs], score, data_dir, **given)
    if files:
        files.write(Leaderboard({(name, "accuracy"): seeds for name, seeds in by_seeds(named).items()}))
    return compare_results(named)


@private_randomness()
def benchmark(
    methods: Sequence[str],
    *,
    datasets: Sequence[str],
    backbones: Sequence[str] = (),
    shots: Sequence[int] = (1, 5),
    imbalances: Sequence[float | None] = (None,),
    seeds: int = 1,
    workdir: PathLike = "runs/benchmark",
    **options: Any,
) -> list[dict[str, Any]]:
    """Scores every method on every backbone, data set and shot, on the same tasks, and writes the tables to `workdir`.

    A method is a head, a preset to train, or a run. `options` are the command's other flags. Returns the table's cells.
    """
    from metashot.experiments.benchmark import Benchmark

    return Benchmark(methods, datasets, backbones, shots, imbalances, seeds, Path(workdir), **options).run().cells()


@private_randomness()
def episodes(
    dataset: str,
    *,
    split: str = "train",
    way: int = 5,
    shot: int = 1,
    query: int = 15,
    batch_size: int = 1,
    seed: int = 0,
    imbalance: float | None = None,
    outliers: int = 0,
    backbone: Any = None,
    data_dir: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> Any:
    """An endless `tf.data.Dataset` of batches of tasks: the very tasks that `evaluate` scores with the same arguments.

    A batch has `support`, `support_labels`, `query` and `query_labels`; each label's `classes` and `class_names`; and
    the `support_rows` and `query_rows` that it was drawn from. Rows are uint8 images, or a `backbone`'s features.
    `settings` may give `image_size`, `class_split` and `split_seed`.
    """
    from metashot.data.episodes import EpisodeSource

    protocol = _protocol(split, seed, imbalance, outliers)
    shape = {"way": way, "shot": shot, "query": query, "batch_size": batch_size}
    chosen = override(RunSettings(), {"dataset": dataset, **shape, **(settings or {})})
    if backbone is not None:
        from metashot.runs.backbones import open_backbone

        backbone = open_backbone(backbone, chosen.source.pixels(chosen.image_size)).at_size(chosen.image_size)
    options: dict[str, Any] = chosen.data_options | ({"class_split": ALL} if split == ALL else {})
    inputs = read_inputs(chosen.dataset, data_dir, backbone, **options)
    check_all_have_effect(chosen, settings or (), inputs.files)
    source = EpisodeSource(
        [inputs.rows(inputs.files.split(split))], TaskShape(way, shot, query), seed, split, 0, protocol
    )
    return source.described_batches(batch_size, 2**62 // batch_size)


@private_randomness()
def load(run: PathLike) -> Any:
    """A run folder, a checkpoint, `trained://NAME` or a `.keras` file that it saved, as a `keras.Model`.

    Call it on `(support, support_labels, query)` for the logits [tasks, queries, way]. With `training=True` it has its
    dropout, and gradients reach its weights. A pre-training run gives its backbone, from images to features.
    """
    import keras

    from metashot.runs.backbones import open_backbone
    from metashot.runs.keras_model import model_of

    if is_keras_file(Path(run).expanduser()):
        return keras.saving.load_model(Path(run).expanduser(), safe_mode=True)
    trained = open_trained(run, "load")
    return model_of(trained) if isinstance(trained.checkpoint.run.settings, Settings) else open_backbone(run).build()
