"""Label your own photos from a few of each class, say how far to trust the labels, and export the classifier.

For example: metashot predict --support=photos --query=new --csv=labels.csv --report=report.html
The exit status is 2 if unreadable photos were skipped.
"""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from metashot.classifier.export import targets
from metashot.classifier.photos.listings import (
    ListingOptions,
    check_choices,
    check_columns_were_used,
    check_two_classes,
    classes_of,
    is_from_a_report,
    read_sources,
    read_test,
)
from metashot.classifier.request import PredictRequest, show
from metashot.cli.common import define_device_flag
from metashot.data.lists.list_tables import Columns
from metashot.data.lists.photo_folders import Listing, unlabelled_photos
from metashot.utils.errors import UserError
from metashot.utils.outputs import check_apart
from metashot.utils.runtime import import_tensorflow_quietly

_SKIPPED_PHOTOS = 2
_SUPPORT = "A folder with one folder of photos for each class, or a list of paths and labels."
_INPUTS = {
    "backbone": "hf://NAME, a run, or a .keras file. Default: DINOv2-small, downloaded once.",
    "ckpt": "A meta-trained run, in place of --backbone.",
    "classifier": "An earlier --export, to use or to add --support to.",
    "query": "A photo to label, or a folder with photos at any depth.",
    "test": "Class folders, or a list, to score against.",
    "known": "Photos of your classes from where the classifier will work, to set --reject on. They need no labels.",
    "class_names": "For --use_names: a CSV or text file of each class and its words. Default: the classes' own names.",
}
_OUTPUTS: dict[str, tuple[str, Any]] = {
    "csv": ("Write each photo's label here.", targets.csv_target),
    "report": ("Write an HTML report here, in which labels can be corrected.", targets.report_target),
    "export": ("Write a SavedModel to this folder.", targets.export_target),
    "onnx": ("Write a model for ONNX Runtime here.", targets.onnx_target),
    "tflite": ("Write a model for LiteRT here.", targets.tflite_target),
    "mediapipe": ("Write a model for MediaPipe's ImageClassifier here.", targets.mediapipe_target),
    "summary": ("Write the estimate and the scores here, as JSON.", targets.summary_target),
}
_OF_THE_MODEL = ("backbone", "ckpt", "method", "whole_frame", "use_names")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("support", [], f"{_SUPPORT} May be repeated.", flag_values=values)
    for name, meaning in (_INPUTS | {name: output[0] for name, output in _OUTPUTS.items()}).items():
        flags.DEFINE_string(name, None, meaning, flag_values=values)
    flags.DEFINE_string(
        "method", None, "An inductive head, as in evaluate. Default: by the support's size.", flag_values=values
    )
    flags.DEFINE_string(
        "classes", None, "top or leaves: which folders are the classes. Default: top.", flag_values=values
    )
    flags.DEFINE_float(
        "reject", None, "Label strange photos unknown, at the cost of this share of the others.", flag_values=values
    )
    flags.DEFINE_float(
        "min_probability", None, "Below this, a photo is labelled unsure. Default: 0.", flag_values=values
    )
    flags.DEFINE_bool(
        "whole_frame", True, "With --nowhole_frame, most backbones see only the centre.", flag_values=values
    )
    flags.DEFINE_bool(
        "use_names", False, "Let the classes' names count too. The backbone is then SigLIP.", flag_values=values
    )
    flags.DEFINE_bool("csv_details", False, "Add the runner-up and the true label to the CSV.", flag_values=values)
    flags.DEFINE_bool("keep_photos", False, "Put the support's thumbnails and paths in the export.", flag_values=values)
    flags.DEFINE_bool("int8", False, "Give --onnx and --tflite 8-bit weights, and check them.", flag_values=values)
    flags.DEFINE_string(
        "path_column", "", "The header, or the number, of a list's column of photos.", flag_values=values
    )
    flags.DEFINE_string("label_column", "", "That of its labels; or `folder`, for the folders.", flag_values=values)
    define_device_flag(values)


def _of_the_model(values: flags.FlagValues) -> dict[str, Any]:
    """Gathers those of the model's flags that were given."""
    return {name: values[name].value for name in _OF_THE_MODEL if values[name].present and values[name].value != ""}


def _check_flags(values: flags.FlagValues) -> None:
    if not (any(values.support) or values.classifier):
        raise UserError(f"--support is missing. {_SUPPORT} Or give --classifier, an earlier --export.")
    if values.classifier and (clash := list(_of_the_model(values))):
        raise UserError(f"--classifier holds its own model. Leave out --{clash[0]}, or --classifier.")
    if values.csv and not (values.query or values.test):
        raise UserError("--csv has no photos to list. Add --query or --test.")
    if values.class_names and not any(values.support):
        raise UserError("--class_names has no new classes to name. Add --support, or leave it out.")
    if values.keep_photos and not values.export:
        raise UserError("--keep_photos has no export to keep them in. Add --export.")
    if values.csv_details and not values.csv:
        raise UserError("--csv_details has no file to add to. Add --csv.")
    if values.int8 and not (values.onnx or values.tflite):
        raise UserError("--int8 has no model to shrink. Add --onnx or --tflite.")
    if values.int8 and not (values.query or values.test or any(values.support)):
        raise UserError("--int8 has no photos to check its model on. Add --query or --test.")
    if values.int8 and values.onnx:
        targets.check_can_quantize_onnx()


def _earlier(folder: Path) -> tuple[list[str], dict[str, Any]]:
    """Returns an export's classes, and the arguments that it was made with."""
    record, _ = targets.read_export(folder, with_arrays=False)
    with targets.opening_export(folder):
        return [str(name) for name in record["classes"]], dict(record["arguments"])


def _command(values: flags.FlagValues, sources: list[Path], support: list[Listing]) -> list[str]:
    """Repeats this command without any report's lists, since the next list has their rows too."""
    kept = [
        path for path, listing in zip(sources, support, strict=True) if not is_from_a_report(listing) or path.is_dir()
    ]
    others = [values[name].serialize() for name in values if values[name].present and name != "support"]
    return ["metashot", "predict", *(f"--support={path}" for path in kept), *others]


def _request(values: flags.FlagValues) -> PredictRequest:
    """Checks and lists all that it can before TensorFlow loads."""
    _check_flags(values)
    paths = {name: Path(text).expanduser() for name in _INPUTS if (text := values[name].value)}
    sources = [Path(text).expanduser() for text in values.support if text]
    inputs = [*paths.values(), *sources]
    outputs = {name: make(text, inputs) for name, (_, make) in _OUTPUTS.items() if (text := values[name].value)}
    check_apart(outputs.values())

    known, stored = _earlier(paths["classifier"]) if "classifier" in paths else ([], {})
    given = _of_the_model(values)
    given |= {
        name: values[name].value for name in ("reject", "classes", "min_probability") if values[name].value is not None
    }
    arguments: dict[str, Any] = {"reject": 0.0, "classes": "top", "min_probability": 0.0} | stored | given
    check_choices(arguments["reject"], arguments["classes"], arguments["min_probability"])
    if values.known and not arguments["reject"]:
        raise UserError("--known sets the threshold of rejection, and there is none. Add --reject=0.05.")
    elsewhere = [path for path in (paths.get("query"), *sources) if path]
    reading = ListingOptions(arguments["classes"], Columns(values.path_column, values.label_column), elsewhere)
    support = read_sources(sources, known, reading)
    classes = classes_of(support, known)
    check_two_classes(classes)
    queries = unlabelled_photos(paths["query"]) if "query" in paths else None
    test = read_test(paths["test"], classes, reading, bool(arguments["reject"])) if "test" in paths else None
    check_columns_were_used([*support, test], reading)
    return PredictRequest(
        arguments=arguments,
        earlier=paths.get("classifier"),
        first_source=paths.get("classifier") or sources[0],
        support=support,
        queries=queries,
        test=test,
        known=unlabelled_photos(paths["known"]) if "known" in paths else None,
        class_names=paths.get("class_names"),
        outputs=outputs,
        csv_details=values.csv_details,
        keep_photos=values.keep_photos,
        int8=values.int8,
        command=_command(values, sources, support),
    )


def run(values: flags.FlagValues) -> int:
    request = _request(values)
    show((f"Note: {note}" for note in request.notes), sys.stderr)
    import_tensorflow_quietly()
    from metashot.classifier.command import carry_out
    from metashot.execution.devices import one_device

    with one_device(values.device).in_use("the number of support photos"):
        return _SKIPPED_PHOTOS if carry_out(request) else 0
