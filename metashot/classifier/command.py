"""The work of `metashot predict`: fit, score, label and write."""

import sys
from collections.abc import Iterator
from typing import Any

from metashot.classifier.export import converters, mediapipe, storage
from metashot.classifier.export.agreement import count_agreeing, full_models_labels, onnx_labeller, tflite_labeller
from metashot.classifier.fit.fitted import Fitted, fit
from metashot.classifier.fit.model import open_model
from metashot.classifier.fit.support import read_support
from metashot.classifier.photos.listings import classes_of
from metashot.classifier.report import pages, summary
from metashot.classifier.report.findings import Findings
from metashot.classifier.report.labelling import label_photos
from metashot.classifier.request import PredictRequest, show
from metashot.models.ops.products import precision
from metashot.utils.console import waiting
from metashot.utils.randomness import private_randomness

_LABELLERS = {"onnx": onnx_labeller, "tflite": tflite_labeller}


def _fit(request: PredictRequest) -> tuple[Fitted, dict[str, Any]]:
    """Returns the classifier, and the arguments of any export that it starts from."""
    given = request.arguments.get
    alter = "export" in request.outputs or (request.arguments["reject"] > 0 and not request.known)
    if request.earlier and not request.support:
        return storage.load(request.earlier)
    if request.earlier:
        model, earlier, record = storage.read(request.earlier)
        model = model.with_words(request.class_names, classes_of(request.support, earlier.class_names))
        model = model.for_photos(request.support)
        return fit(model, read_support(model, request.support, earlier, alter), given("method")), record["arguments"]
    model = open_model(
        given("backbone"), given("ckpt"), given("method"), given("whole_frame", True), given("use_names", False)
    )
    model = model.with_words(request.class_names, classes_of(request.support))
    if request.outputs.keys() & {"export", "onnx", "tflite", "mediapipe"}:
        model.check_can_be_exported()
    if "mediapipe" in request.outputs:
        mediapipe.check_sees_whole_photo(model)
    if "export" in request.outputs:
        storage.check_needs_no_photos(model, request.keep_photos)
    model = model.for_photos(request.support)
    return fit(model, read_support(model, request.support, alter=alter), given("method")), {}


def _check_8_bits(fitted: Fitted, request: PredictRequest) -> Iterator[str]:
    """Says how often each 8-bit file gives the full model's label.

    The support serves only where there are no other photos, since a head finds its own photos easy.
    """
    new = [picture for listing in (request.queries, request.test) if listing for picture in listing.pictures]
    labelled = full_models_labels(fitted, new or [one for listing in request.support for one in listing.pictures])
    photos = "new photos" if new else "support photos, which are easier than new ones"
    for flag, open_labeller in _LABELLERS.items():
        if target := request.outputs.get(flag):
            same = count_agreeing(open_labeller(target.path), labelled)
            share = f"{same:,} of {len(labelled):,} {photos}"
            yield f"With 8-bit weights, {target.path} gives the full model's label to {share}."


@private_randomness()
@precision("float32")
def carry_out(request: PredictRequest) -> list[str]:
    """Returns the photos that could not be read."""
    with waiting("Learning the support's classes"):
        fitted, stored = _fit(request)
        fitted = fitted.knowing(request.known.pictures) if request.known else fitted
    fitted = fitted.rejecting(request.arguments["reject"]).unsure_below(request.arguments["min_probability"])
    outputs = request.outputs
    notes, labelled, tested = request.notes, None, None

    def say(lines: list[str], new_notes: list[str]) -> None:
        show([*lines, *(f"Note: {note}" for note in new_notes)])
        notes.extend(new_notes)

    say(summary.describe_model(fitted), summary.notes_on_model(fitted))
    show([*summary.describe_rejection(fitted), *summary.describe_doubts(fitted)])
    if request.test:
        listed_in = None if request.queries else outputs.get("csv")
        tested = label_photos(fitted, request.test, listed_in, request.csv_details)
        say(summary.describe_test(fitted, tested), summary.notes_on_photos(fitted, tested, "test photo"))
    if request.queries:
        labelled = label_photos(fitted, request.queries, outputs.get("csv"), request.csv_details)
        listed = [] if "csv" in outputs else summary.list_labels(fitted, labelled)
        say(summary.describe_labels(labelled) + listed, summary.notes_on_photos(fitted, labelled, "query photo"))
    findings = Findings(fitted, labelled, tested)
    show(summary.describe_estimate(findings))
    show((f"Skipped {problem}" for problem in findings.unreadable), sys.stderr)

    writers = {
        "csv": lambda _: None,  # it was written as the photos streamed
        "report": lambda target: target.write(pages.report(findings, request, notes).encode()),
        "summary": lambda target: target.write(findings.to_json(notes)),
        "export": lambda target: storage.save(
            fitted, target, request.keep_photos, arguments=stored | request.arguments
        ),
        "onnx": lambda target: target.write(converters.as_onnx(fitted, request.int8)),
        "tflite": lambda target: target.write(converters.as_tflite(fitted, request.int8)),
        "mediapipe": lambda target: target.write(mediapipe.as_mediapipe(fitted)),
    }
    for flag, target in outputs.items():
        with waiting(f"Writing {target.path}"):
            writers[flag](target)
        show([f"Wrote {target.path}"])
    if request.int8:
        show(_check_8_bits(fitted, request))
    return findings.unreadable
