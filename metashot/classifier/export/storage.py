"""An export folder: a SavedModel, a model card, and the plain arrays from which metashot loads it again.

A SavedModel is a program, so metashot never opens it.
"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from metashot.backbones.backbone import Backbone
from metashot.classifier.export.serving import read_backbone_weights, write_saved_model
from metashot.classifier.export.targets import CARD, CLASSIFIER, EXTRAS, FORMAT_VERSION, opening_export, read_export
from metashot.classifier.fit.assessment import Assessment, Suspect, assess
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.heads import HeadChoice
from metashot.classifier.fit.model import Model
from metashot.classifier.fit.naming import Naming
from metashot.classifier.fit.rejection import Rejection
from metashot.classifier.fit.score import Score
from metashot.classifier.fit.support import Support
from metashot.classifier.report.pages import model_card
from metashot.runs import upgrade
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.folder import BACKBONE_FILE
from metashot.utils.errors import UserError
from metashot.utils.files import write_archive
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFolder

_CHECKPOINT = "checkpoint.npz"


def check_needs_no_photos(model: Model, keep_photos: bool) -> None:
    if not (keep_photos or model.embeds):
        raise UserError(
            f"{model} adapts to the support photos' pixels, so its export must hold them. "
            f"Add {Flag('keep_photos')} if it may; or give the run as {Flag('backbone')}, which keeps only features."
        )


def _without_photos(support: Support) -> Support:
    names = [f"photo {number} of the export" for number in range(1, len(support.names) + 1)]
    return replace(support, names=names, thumbnails=[b""] * len(names))


def write_arrays(
    fitted: Fitted, folder: Path, keep_photos: bool, beside_saved_model: bool = False, **more: object
) -> None:
    backbone, source = fitted.model.backbone, fitted.model.source
    naming = fitted.model.naming
    support = fitted.support if keep_photos else _without_photos(fitted.support)
    if backbone and backbone.is_function and fitted.model.embeds and beside_saved_model:
        more["served_backbone"] = backbone.to_json() | {"weights": list(backbone.weights)}
    elif backbone:
        backbone.save(folder / BACKBONE_FILE)
    if isinstance(source, Checkpoint):
        replace(source, path=folder / _CHECKPOINT, run=replace(source.run, data_dir="")).save()
    record = {
        "format_version": FORMAT_VERSION,
        "backbone": backbone and backbone.digest,
        "head": asdict(source) if isinstance(source, HeadChoice) else None,
        "classes": support.classes,
        "photos": support.names,
        "digests": support.digests,
        "places": support.places,
        "confirmed": sorted(support.confirmed),
        "classless": sorted(support.classless),
        "small_size": support.small_size,
        "bits": fitted.model.bits,
        "sees_centre": fitted.model.sees_centre,
        "min_probability": fitted.min_probability,
        "rejection": fitted.rejection and fitted.rejection._asdict(),
        "naming": naming and {"words": dict(naming.words), "texts": list(naming.texts)},
        "assessment": asdict(fitted.assessment),
        **more,
    }
    arrays = {
        "labels": support.labels,
        "rows": support.rows,
        "thumbnails": np.frombuffer(b"".join(support.thumbnails), np.uint8),
        "thumbnail_ends": np.cumsum([len(thumbnail) for thumbnail in support.thumbnails]),
    }
    optional = {
        "altered_rows": support.altered_rows,
        "known_rows": support.known_rows,
        "names": fitted.model.name_vectors,
    }
    write_archive(
        folder / CLASSIFIER, record, arrays | {name: rows for name, rows in optional.items() if rows is not None}
    )


def save(fitted: Fitted, target: OutputFolder, keep_photos: bool, **more: object) -> None:
    fitted.model.check_can_be_exported()
    check_needs_no_photos(fitted.model, keep_photos)
    with target.writing() as staging:
        try:
            write_saved_model(fitted, staging)
        except tf.errors.OpError as error:
            raise OSError(None, error.message) from None
        write_arrays(fitted, staging / EXTRAS, keep_photos, beside_saved_model=True, **more)
        (staging / CARD).write_bytes(model_card(fitted, keep_photos).encode())


def _backbone(folder: Path, record: dict[str, Any]) -> Backbone:
    if served := record.get("served_backbone"):
        backbone = Backbone.from_json(served, read_backbone_weights(folder, served["weights"]))
    else:
        backbone = Backbone.load(folder / EXTRAS / BACKBONE_FILE)
    if backbone.digest != record["backbone"]:
        raise ValueError("its backbone's weights are another model's")
    return backbone


def _checkpoint(extras: Path, record: dict[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint.load(extras / _CHECKPOINT)
    settings = upgrade.exported_settings(checkpoint.run.settings, record["format_version"])
    return replace(checkpoint, run=replace(checkpoint.run, settings=settings))


class Stored(NamedTuple):
    model: Model
    support: Support
    record: dict[str, Any]


def read(folder: Path) -> Stored:
    """Reads an export, and fits nothing."""
    record, arrays = read_export(folder)
    with opening_export(folder) as path:
        backbone = _backbone(folder, record) if record["backbone"] else None
        source = HeadChoice(**record["head"]) if record["head"] else _checkpoint(path.parent, record)
        support = Support(
            classes=record["classes"],
            labels=arrays["labels"],
            names=record["photos"],
            digests=record["digests"],
            rows=arrays["rows"],
            thumbnails=[part.tobytes() for part in np.split(arrays["thumbnails"], arrays["thumbnail_ends"][:-1])],
            places=record["places"],
            copies=dict(record["assessment"]["copies"]),
            confirmed=frozenset(record["confirmed"]),
            classless=frozenset(record["classless"]),
            small_size=record["small_size"] and tuple(record["small_size"]),
            altered_rows=arrays.get("altered_rows"),
            known_rows=arrays.get("known_rows"),
        )
        naming = Naming(**record["naming"], vectors=arrays["names"]) if record.get("naming") else None
        return Stored(Model(backbone, source, record["bits"], record["sees_centre"], naming), support, record)


def _assessment(stored: dict[str, Any], model: Model, support: Support) -> Assessment:
    if stored["confidences"] is None:  # see `upgrade.export`
        return assess(model.head, support.rows, support.labels, support.copies, stored["sharpness"])
    score, suspects = stored["score"] and Score(**stored["score"]), [Suspect(*one) for one in stored["suspects"]]
    return replace(Assessment(**stored), score=score, suspects=suspects)


class Loaded(NamedTuple):
    fitted: Fitted
    arguments: dict[str, Any]  # of the `Classifier` that wrote it


def load(folder: Path) -> Loaded:
    """Loads an export as a classifier."""
    model, support, record = read(folder)
    with opening_export(folder):
        rejection = record["rejection"] and Rejection(**record["rejection"])
        fitted = Fitted(model, support, _assessment(record["assessment"], model, support), rejection)
        return Loaded(fitted.unsure_below(record["min_probability"]), record["arguments"])
