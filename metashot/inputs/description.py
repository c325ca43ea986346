"""Says in a few lines what a run, a backbone or a user's data is. It trains and scores nothing."""

from pathlib import Path

from metashot.backbones.onnx_reading import is_onnx
from metashot.data.catalogue import image_set_in
from metashot.data.labelled import Dataset
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import located, resolve_data
from metashot.presets.settings import RunSettings
from metashot.runs.folder import BACKBONE_FILE, SHIPPED, open_trained
from metashot.utils.contents import Contents, contents_of
from metashot.utils.errors import UserError, some_of


def _of_run(name: str) -> list[str]:
    trained = open_trained(name, "inspect")
    run, progress = trained.checkpoint.run, trained.progress
    settings = run.settings
    lines = [
        f"A run of {run.preset} ({settings.method}), {settings.summary}.",
        f"It has trained {progress.step:,} of {settings.steps:,} steps of {settings.batch_size} {settings.unit}, "
        f"on the {' and '.join(run.trained_on)} classes of {run.data['name']} ({run.data['origin']}).",
    ]
    if backbone := run.data.get("backbone"):
        lines.append("It stands on {name} ({revision}) at {image_size} pixels.".format(**backbone))
    if progress.best:
        lines.append("Its best validation accuracy is {accuracy:.2f}%, at step {step:,}.".format(**progress.best))
    caveats = [*run.data["caveats"], *(caveat.text for caveat in run.shortfall(progress.step))]
    return lines + [f"Note: {caveat}" for caveat in caveats]


def _of_backbone(name: str) -> list[str]:
    from metashot.inputs.backbones import open_backbone  # only this needs TensorFlow

    backbone = open_backbone(name, frozen=False)
    classes = backbone.history.trained_on
    seen = "Its training classes are unknown." if classes is None else f"It was trained on {len(classes):,} classes."
    lines = [f"A backbone: {backbone}, with {backbone.weight_count:,} weights.", seen]
    return lines + [f"Note: {caveat.text}" for caveat in backbone.history.caveats]


def _of_data(dataset: Dataset) -> list[str]:
    what = f"Features of width {dataset.row_shape[0]:,}" if len(dataset.row_shape) == 1 else "Images"
    lines = [f"{what}: {dataset.origin}."]
    for name, split in dataset.splits.items():
        least, most = split.counts.min(), split.counts.max()
        rows = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        lines.append(f"  {name}: {len(split.classes):,} classes of {rows} rows, namely {some_of(split.classes, 3)}")
    if dataset.class_split:
        lines.append(f"The split of the classes: {dataset.class_split}.")
    return lines + [f"Note: {caveat.text}" for caveat in dataset.caveats]


def describe(name: str) -> list[str]:
    path = Path(name).expanduser()
    contents = contents_of(path)
    if name.startswith(SHIPPED) or contents in (Contents.RUN, Contents.CHECKPOINT):
        return _of_run(name)
    if name.startswith("hf://") or is_onnx(name) or contents in (Contents.BACKBONE, Contents.KERAS_MODEL):
        return _of_backbone(name)
    if contents is Contents.NOTHING:
        raise UserError(f"{path} does not exist. Name a run, a backbone, a file of features or a folder of data.")
    if contents not in (Contents.FEATURES, Contents.FOLDER, Contents.UNKNOWN):
        return [f"{path} is {contents.description}. {contents.advice}"]
    dataset = located(path, None).dataset
    if path.is_dir() and dataset == "folder":
        dataset = image_set_in(path)
    lines = _of_data(read_inputs(resolve_data(RunSettings(dataset=dataset), path)).files)
    return lines + _of_backbone(name) if (path / BACKBONE_FILE).is_file() else lines
