"""Label your own photos from a few of each class, say how far to trust the labels, and export the classifier.

For example: metashot predict --support=photos --query=new --csv=labels.csv --report=report.html
The exit status is 2 if unreadable photos were skipped.
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from absl import flags

from metashot.classifier.folders import Listing, class_numbers, labelled_photos, unlabelled_photos
from metashot.classifier.targets import csv_target, export_target, report_target
from metashot.cli.common import define_device_flag, import_tensorflow_quietly
from metashot.configs.limits import check_range
from metashot.errors import UserError
from metashot.outputs import check_apart
from metashot.text import one_line

_SKIPPED_PHOTOS = 2
_FLAGS = {
    "support": "A folder with one folder of photos for each class.",
    "backbone": "hf://NAME, a run, or a .keras file. Default: DINOv2-small, downloaded once.",
    "ckpt": "A meta-trained run, in place of --backbone.",
    "classifier": "An earlier --export, in place of --support.",
    "query": "A photo to label, or a folder with photos at any depth.",
    "test": "Class folders to score against.",
    "csv": "Write each photo's label here.",
    "report": "Write an HTML report here.",
    "export": "Write a SavedModel to this folder.",
}


def define_flags(values: flags.FlagValues) -> None:
    for name, meaning in _FLAGS.items():
        flags.DEFINE_string(name, None, meaning, flag_values=values)
    flags.DEFINE_float(
        "min_probability", 0.0, "Below this, a photo is labelled unsure. Default: 0.", flag_values=values
    )
    flags.DEFINE_string("method", None, "An inductive head, as in evaluate. Default: logistic.", flag_values=values)
    define_device_flag(values)


def _show(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    for line in lines:
        print(one_line(line).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _checked_paths(values: flags.FlagValues) -> dict[str, Path]:
    paths = {name: Path(text).expanduser() for name in _FLAGS if (text := values[name].value)}
    check_range("--min_probability", values.min_probability, 0, 1)
    if not paths.keys() & {"support", "classifier"}:
        raise UserError(f"--support is missing. {_FLAGS['support']} Or give --classifier, an earlier --export.")
    if "classifier" in paths and (clash := sorted(paths.keys() & {"support", "backbone", "ckpt"})):
        raise UserError(f"--classifier holds its own support and model. Leave out --{clash[0]}, or --classifier.")
    if "classifier" in paths and values.method:
        raise UserError("--classifier holds its own head. Leave out --method, or --classifier.")
    if "csv" in paths and not paths.keys() & {"query", "test"}:
        raise UserError("--csv has no photos to list. Add --query or --test.")
    return paths


def _targets(paths: dict[str, Path]) -> dict[str, Any]:
    makers: dict[str, Any] = {"export": export_target, "csv": csv_target, "report": report_target}
    inputs = [path for name, path in paths.items() if name not in makers]
    targets = {name: make(paths[name], inputs) for name, make in makers.items() if name in paths}
    check_apart(targets.values())
    return targets


def run(values: flags.FlagValues) -> int:
    paths = _checked_paths(values)
    targets = _targets(paths)
    support = labelled_photos(paths["support"]) if "support" in paths else None
    queries = unlabelled_photos(paths["query"]) if "query" in paths else None
    test = labelled_photos(paths["test"], may_be_empty=True) if "test" in paths else None
    _show((f"Note: {note}" for listing in (support, queries, test) if listing for note in listing.notes), sys.stderr)
    if support and test:
        class_numbers(test.labels, sorted(set(support.labels)))

    import_tensorflow_quietly()
    from metashot.training.devices import one_device

    with one_device(values.device).in_use("the number of support photos"):
        return _predict(values, paths, targets, support, queries, test)


def _predict(
    values: flags.FlagValues,
    paths: dict[str, Path],
    targets: dict[str, Any],
    support: Listing | None,
    queries: Listing | None,
    test: Listing | None,
) -> int:
    from metashot.classifier import pages, summary
    from metashot.classifier.estimator import Classifier
    from metashot.classifier.labelling import label_photos

    least = values.min_probability
    if support:
        photos = [picture.content for picture in support.pictures]
        classifier = Classifier(backbone=values.backbone, ckpt=values.ckpt, method=values.method).fit(
            photos, support.labels
        )
    else:
        classifier = Classifier.load(paths["classifier"])
    fitted, labelled, tested = classifier._fitted, None, None
    _show([*summary.describe_model(fitted), *summary.describe_estimate(fitted), *summary.describe_doubts(fitted)])

    if test:
        truth = class_numbers(test.labels, fitted.support.class_names)
        tested = label_photos(fitted, test.pictures, truth, least, None if queries else targets.get("csv"))
        _show(summary.describe_test(fitted, tested))
    if queries:
        labelled = label_photos(fitted, queries.pictures, [], least, targets.get("csv"))
        _show(summary.describe_labels(fitted, labelled))
        _show([] if "csv" in paths else summary.list_labels(fitted, labelled))
    unreadable = [problem for tally in (tested, labelled) if tally for problem in tally.unreadable]
    _show((f"Skipped {problem}" for problem in unreadable), sys.stderr)
    if "report" in paths:
        targets["report"].write(pages.report(fitted, labelled, tested, unreadable).encode())
    if "export" in paths:
        classifier.save(paths["export"])
    _show(f"Wrote {paths[name]}" for name in ("csv", "report", "export") if name in paths)
    return _SKIPPED_PHOTOS if unreadable else 0
