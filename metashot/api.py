"""What the commands do, as functions. Imports wait inside them, so that `--help` needs no TensorFlow."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from metashot.data.catalogue import SOURCES, image_set_in
from metashot.data.tasks import TaskShape
from metashot.evaluation.request import EvaluationRequest, checked_protocol
from metashot.inputs.loading import load_inputs
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import located, resolve_data, with_dataset_located
from metashot.presets.catalogue import ALL_PRESETS, PRESETS, PRETRAINING_PRESETS, preset
from metashot.presets.limits import check_image_size
from metashot.presets.overrides import check_all_have_effect, check_given_once, override
from metashot.presets.settings import RunSettings, Settings
from metashot.presets.settings_file import read_config
from metashot.runs.folder import open_trained
from metashot.runs.opening import is_path
from metashot.training.train import TrainingRequest, start
from metashot.utils.contents import Contents, contents_of
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import PathLike
from metashot.utils.randomness import private_randomness


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@private_randomness()
def prepare(
    config: PathLike, *, data_dir: PathLike | None = None, settings: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """Downloads, checks and caches a preset's data and its backbone's features, so that training needs no network.

    Args:
        config: The preset, or a TOML file of settings.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        settings: Changes to the preset's settings, by name.

    Returns:
        The data's provenance, as a result file has it under `data`.

    Example:
        metashot.prepare("aml_omniglot_5way_1shot", data_dir="data")
    """
    given = read_config(config)
    changes, data_dir = with_dataset_located({**given.changes, **(settings or {})}, data_dir)
    chosen = override(preset(given.preset, ALL_PRESETS), changes)
    inputs = load_inputs(chosen, replace(resolve_data(chosen, data_dir), downloads=True))
    of_the_split = changes.keys() & {"class_split", "split_seed", "path_column", "label_column"}
    check_all_have_effect(chosen, of_the_split, inputs.files)
    return inputs.dataset.provenance()


@private_randomness()
def train(
    config: PathLike | None = None,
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
    """Meta-trains a preset. The same call again resumes the run.

    Args:
        config: The preset, or a TOML file of settings. Leave it out to go on with the run in `workdir`.
        workdir: The run folder. By default it is `runs/PRESET`, with a suffix for each change.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        steps: The step to train up to. A larger one extends a run.
        batch_size: The tasks of one step.
        seed: It sets the first weights, the batches and the noise.
        settings: Changes to the preset's settings, by name.
        backbone: The setting of that name, which here may also be a Keras model.
        device: `"auto"`, `"cpu"` or `"gpu"`.

    Returns:
        The run folder.

    Example:
        run = metashot.train("aml_glyphs", steps=100, settings={"dropout": 0.1})
    """
    check_given_once(settings or {}, _given(steps=steps, batch_size=batch_size, seed=seed, backbone=backbone))
    varied = {**(settings or {}), **_given(seed=seed, backbone=backbone)}
    budget = _given(steps=steps, batch_size=batch_size)
    return start(TrainingRequest(config, PRESETS, workdir, data_dir, budget, varied, device))


@private_randomness()
def pretrain(
    config: PathLike | None = None,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
) -> Path:
    """Pre-trains a backbone as an ordinary classifier. The same call again resumes the run.

    Args:
        config: The preset, or a TOML file of settings. Leave it out to go on with the run in `workdir`.
        workdir: The run folder. By default it is `runs/PRESET`, with a suffix for each change.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        steps: The step to train up to. A larger one extends a run.
        batch_size: The images of one step.
        seed: It sets the first weights, the batches and the noise.
        settings: Changes to the preset's settings, by name.
        device: `"auto"`, `"cpu"` or `"gpu"`.

    Returns:
        The run folder, which serves as a `backbone` elsewhere.

    Example:
        backbone = metashot.pretrain("conv4_glyphs")
    """
    check_given_once(settings or {}, _given(steps=steps, batch_size=batch_size, seed=seed))
    budget, varied = _given(steps=steps, batch_size=batch_size), {**(settings or {}), **_given(seed=seed)}
    return start(TrainingRequest(config, PRETRAINING_PRESETS, workdir, data_dir, budget, varied, device))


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
    """Writes a backbone's features of a set of images, in the layout of LEO's embeddings.

    Args:
        backbone: A run, `trained://NAME`, `hf://NAME`, a `.keras` file or a Keras model.
        images: One data set's folder, or the name of a data set that needs no files.
        out: The folder to write.
        image_size: The pixels of an image's side. With 0 it is the backbone's own.
        split_seed: It draws any part of the split that the files do not state.
        class_split: `"standard"`, `"random"`, or a folder of lists.
        device: `"auto"`, `"cpu"` or `"gpu"`.

    Returns:
        The features' provenance.

    Example:
        metashot.embed("trained://conv4_mini", "photos", "features")
    """
    check_image_size(Flag("image_size"), image_size)
    folder, out = Path(images).expanduser(), Path(out).expanduser()
    if not folder.is_dir() and os.fspath(images) not in SOURCES:
        raise UserError(
            f"{Flag('images')}: {folder} is not a folder. Name one that holds class folders, or a data set."
        )
    name, data_dir = (image_set_in(folder), folder) if folder.is_dir() else (os.fspath(images), None)
    chosen = RunSettings(dataset=name, image_size=image_size, class_split=class_split, split_seed=split_seed)

    from metashot.execution.devices import one_device
    from metashot.inputs.backbones import backbone_for
    from metashot.inputs.feature_files import claim, write_features

    with one_device(device).in_use("image_size"):
        spec = resolve_data(chosen, data_dir)
        opened = backbone_for(backbone, chosen, spec)
        claim(out, {"backbone": opened.digest})
        inputs = read_inputs(spec, opened)
        check_all_have_effect(chosen, ("class_split", "split_seed"), inputs.files)
        return write_features(inputs.files, opened, lambda: inputs.dataset, out).provenance()


@private_randomness()
def evaluate(
    ckpt: Any = None,
    *,
    method: str | None = None,
    dataset: Any = None,
    backbone: Any = None,
    settings: Mapping[str, object] | None = None,
    data_dir: PathLike | None = None,
    split: str = "test",
    tasks: int | None = None,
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
    episodes: PathLike | None = None,
    save_episodes: PathLike | None = None,
    report: PathLike | None = None,
    sampler: str | None = None,
    all_way: bool = False,
    class_names: PathLike | None = None,
    prompt: str | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Scores a run, or a head, or a head on a run's backbone, beside the nearest centroid on the same tasks.

    Args:
        ckpt: A run folder, a checkpoint file, `trained://NAME`, a model from `build` or `load`, or its `.keras` file.
        method: The name of a head.
        dataset: A data set's name; the path of class folders, a list of photos or features; or `(features, labels)`.
            By default it is the run's own.
        backbone: The network under a head that has no run. It may be a Keras model.
        settings: Changes to the head's settings, to how the data is read, and to what acts only in testing.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        tasks: How many tasks to score. By default they are 10,000 on fixed features, and else 600.
        way: The classes of a task. Like `shot` and `query`, it is the run's by default.
        shot: The support rows of each class.
        query: The queries of each class.
        split: `"test"`, `"val"`, `"train"`, or `"all"` for every class.
        seed: It chooses the tasks.
        imbalance: The α of a Dirichlet distribution of the classes' shares of the queries. By default they are even.
        outliers: How many further classes give queries, and no support.
        inductive: Whether to keep every query from seeing the others.
        shuffle: `"in_class"` or `"between_classes"`, for AWGIM's Table 3.
        tune: Whether to choose the head's settings on the validation classes.
        predictions: A CSV file to write, with every query's true and predicted class.
        episodes: A JSON file of tasks to score, in place of drawn ones.
        save_episodes: A JSON file to write, with the tasks that were scored.
        report: An HTML page to write, which shows the mistakes by task, by class and by confidence.
        sampler: `"meta_dataset"`, for 600 tasks of varying way and shot.
        all_way: Whether each of 3 tasks takes `shot` train rows of every class, and the whole test part.
        class_names: A CSV or text file of each class and its words, for a head that takes names.
        prompt: The text around a name, which is `"a photo of {}."` by default.
        device: `"auto"`, `"cpu"` or `"gpu"`.

    Returns:
        The result, with the keys of a result file.

    Example:
        result = metashot.evaluate(method="simpleshot", dataset="glyphs_features", shot=5)
        print(result["accuracy"], result["ci95"], result["caveats"])
    """
    if dataset is not None:
        dataset, data_dir = located(dataset, data_dir)
    asked = EvaluationRequest(
        ckpt=ckpt,
        method=method,
        dataset=dataset,
        backbone=backbone,
        settings=settings or {},
        data_dir=data_dir,
        split=split,
        tasks=tasks,
        way=way,
        shot=shot,
        query=query,
        seed=seed,
        imbalance=imbalance,
        outliers=outliers,
        inductive=inductive,
        shuffle=shuffle,
        tune=tune,
        episodes=episodes,
        sampler=sampler,
        all_way=all_way,
        class_names=class_names,
        prompt=prompt,
        device=device,
    )
    from metashot.evaluation.evaluate import evaluate as carry_out

    return carry_out(asked, predictions=predictions, save_episodes=save_episodes, report=report).to_json()


@private_randomness()
def compare(
    *runs: Any,
    data_dir: PathLike | None = None,
    split: str = "test",
    tasks: int | None = None,
    shot: int | None = None,
    query: int | None = None,
    seed: int = 0,
    imbalance: float | None = None,
    outliers: int = 0,
    inductive: bool = False,
    episodes: PathLike | None = None,
    sampler: str | None = None,
    all_way: bool = False,
    out: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Scores runs on the same tasks, and finds their paired differences.

    Args:
        *runs: Two or more run folders, checkpoints, models or result files. A result file sets the tasks of all.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        tasks: How many tasks to score. By default they are 10,000 on fixed features, and else 600.
        shot: The support rows of each class. Like `query`, it is the first run's by default.
        query: The queries of each class.
        split: `"test"`, `"val"`, `"train"`, or `"all"` for every class.
        seed: It chooses the tasks.
        imbalance: The α of a Dirichlet distribution of the classes' shares of the queries. By default they are even.
        outliers: How many further classes give queries, and no support.
        inductive: Whether to keep every query from seeing the others.
        episodes: A JSON file of tasks to score, in place of drawn ones.
        sampler: `"meta_dataset"`, for 600 tasks of varying way and shot.
        all_way: Whether each of 3 tasks takes `shot` train rows of every class, and the whole test part.
        out: The start of the names of the tables and the plot to write.
        device: `"auto"`, `"cpu"` or `"gpu"`.

    Returns:
        The comparison, with the keys of `compare --json`.

    Example:
        print(metashot.compare("runs/awgim_mini_1shot", "runs/leo_mini_1shot")["differences"])
    """
    from metashot.experiments.compare import by_seeds, compare_results, results_on_same_tasks
    from metashot.experiments.leaderboard import Leaderboard
    from metashot.experiments.table_files import TableFiles

    if len(runs) < 2:
        raise UserError("Name at least two runs, as in `metashot compare runs/first runs/second`.")
    asked = EvaluationRequest(
        data_dir=data_dir,
        split=split,
        tasks=tasks,
        shot=shot,
        query=query,
        seed=seed,
        imbalance=imbalance,
        outliers=outliers,
        inductive=inductive,
        episodes=episodes,
        sampler=sampler,
        all_way=all_way,
        device=device,
    )
    files = TableFiles(out, Flag("out"), list(filter(is_path, runs))) if out else None
    named = results_on_same_tasks(runs, asked)
    if files:
        board = Leaderboard({(name, "accuracy"): seeds for name, seeds in by_seeds(named).items()})
        files.write(board.laid_out(), board.cells(), board.as_png())
    return compare_results(named)


@private_randomness()
def benchmark(
    methods: Sequence[Any] | Mapping[str, Any],
    *,
    datasets: Sequence[str],
    backbones: Sequence[str] = (),
    shots: Sequence[int] = (1, 5),
    imbalances: Sequence[float | None] = (None,),
    seeds: int = 1,
    reference: str | None = None,
    workdir: PathLike = "runs/benchmark",
    **options: Any,
) -> list[dict[str, Any]]:
    """Scores every method on every backbone, data set and shot, all on the same tasks, and writes the tables.

    Args:
        methods: Heads; presets and TOML files to train; finished runs, models and their `.keras` files. `"LABEL=…"`
            names a row, as do the keys of a dict.
        datasets: The names of data sets, and folders of your own classes.
        backbones: The networks under the heads and the presets, on data sets of images.
        shots: Each value makes a column.
        imbalances: Each value makes a column too. None stands for even classes.
        seeds: How often each preset is trained.
        reference: The row from which each other gets its paired `difference`, with `difference_ci95`.
        workdir: The folder for the runs, the results and the tables. The same call again repeats no finished work.
        **options: The other arguments of `evaluate` that choose the data, the tasks, the names and the settings;
            and `steps`, as in `train`.

    Returns:
        The table's cells, each a dict with its `method`, `column`, `accuracy`, `ci95` and `caveats`.

    Example:
        cells = metashot.benchmark(["centroid", "tim"], datasets=["glyphs_features"], shots=[1])
    """
    from metashot.experiments.benchmark import Benchmark

    columns = datasets, backbones, shots, imbalances
    return Benchmark(methods, *columns, seeds, Path(workdir), reference=reference, **options).run().cells()


@private_randomness()
def episodes(
    dataset: Any,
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
    """Draws the very tasks that `evaluate` scores with the same arguments.

    Args:
        dataset: A name or a path, as in `evaluate`; or `(features, labels)`, or `(images, labels)`.
        way: The classes of a task.
        shot: The support rows of each class.
        query: The queries of each class.
        batch_size: The tasks of one batch.
        split: `"test"`, `"val"`, `"train"`, or `"all"` for every class.
        seed: It chooses the tasks.
        imbalance: The α of a Dirichlet distribution of the classes' shares of the queries. By default they are even.
        outliers: How many further classes give queries, and no support.
        backbone: A network whose features take the place of the uint8 images.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        settings: How the data is read, such as its `image_size` and `class_split`.

    Returns:
        An endless `tf.data.Dataset`. A batch has `support`, `support_labels`, `query` and `query_labels`; each label's
        `classes` and `class_names`; and the `support_rows` and `query_rows` that it was drawn from.

    Example:
        batch = next(iter(metashot.episodes("glyphs", way=5, shot=1, batch_size=4)))
    """
    from metashot.data.episodes import EpisodeSource

    protocol = checked_protocol(split, seed, imbalance, outliers)
    dataset, data_dir = located(dataset, data_dir)
    shape = {"way": way, "shot": shot, "query": query, "batch_size": batch_size}
    chosen = override(RunSettings(), {"dataset": dataset, **shape, **(settings or {})})
    spec = resolve_data(chosen, data_dir, split=split)
    if backbone is not None:
        from metashot.inputs.backbones import backbone_for

        backbone = backbone_for(backbone, chosen, spec)
    inputs = read_inputs(spec, backbone)
    check_all_have_effect(chosen, settings or (), inputs.files)
    source = EpisodeSource(
        [inputs.rows(inputs.files.split(split))], TaskShape(way, shot, query), seed, split, 0, protocol
    )
    return source.described_batches(batch_size, 2**62 // batch_size)


@private_randomness()
def load(run: PathLike) -> Any:
    """Opens a trained run as a `keras.Model`.

    Args:
        run: A run folder, a checkpoint, `trained://NAME`, or a `.keras` file that such a model has saved.

    Returns:
        A model that takes `(support, support_labels, query)` and gives the logits [tasks, queries, way]. With
        `training=True` it has its dropout. `compile` and `fit` train it on `episodes`, by its method's own loss. A
        pre-training run gives its backbone, from images to features.

    Example:
        model = metashot.load("trained://aml_omniglot_5way_1shot")
        logits = model((batch.support, batch.support_labels, batch.query))
    """
    import keras

    from metashot.inputs.backbones import open_backbone
    from metashot.models.pixels import with_checked_pixels
    from metashot.runs.keras_model import model_of

    if contents_of(Path(run).expanduser()) is Contents.KERAS_MODEL:
        return keras.saving.load_model(Path(run).expanduser(), safe_mode=True)
    trained = open_trained(run, "load")
    if isinstance(trained.checkpoint.run.settings, Settings):
        return model_of(trained)
    return with_checked_pixels(open_backbone(run, frozen=False).build())


@private_randomness()
def build(config: PathLike, *, data_dir: PathLike | None = None, settings: Mapping[str, object] | None = None) -> Any:
    """Builds a preset's model as `train` would begin it. It reads the data, for its shape and its statistics.

    Args:
        config: The preset, or a TOML file of settings.
        data_dir: The data root, or one data set's own folder. By default it is `$METASHOT_DATA`, or else in the cache.
        settings: Changes to the preset's settings, by name.

    Returns:
        An untrained model of the kind that `load` gives. `model.update(batch)` has the `gradients` and `metrics` of one
        batch, for a loop of your own.

    Example:
        model = metashot.build("awgim_glyphs")
        model.compile()  # the preset's optimiser; or any of Keras's
        model.fit(metashot.episodes("glyphs_features", batch_size=4), steps_per_epoch=100)
    """
    from metashot.training.first_model import first_model

    given = read_config(config)
    changes, data_dir = with_dataset_located({**given.changes, **(settings or {})}, data_dir)
    chosen = override(preset(given.preset, PRESETS), changes)
    check_all_have_effect(chosen, changes)
    return first_model(given.name, chosen, resolve_data(chosen, data_dir))
