"""An export folder: a SavedModel, a model card, and the plain arrays from which metashot loads it again.

A SavedModel is a program, so metashot never opens it.
"""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from metashot.backbones.backbone import Backbone
from metashot.classifier.export.serving import read_backbone_weights, write_saved_model
from metashot.classifier.export.targets import CARD, CLASSIFIER, EXTRAS, opening_export
from metashot.classifier.fit.assessment import Assessment, Score, Suspect
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.heads import LOGISTIC, HeadChoice
from metashot.classifier.fit.model import Model
from metashot.classifier.fit.rejection import Rejection
from metashot.classifier.fit.support import Support
from metashot.classifier.report.pages import model_card
from metashot.runs.checkpoint import Checkpoint
from metashot.runs.folder import BACKBONE_FILE
from metashot.utils.errors import UserError
from metashot.utils.files import read_archive, write_archive
from metashot.utils.outputs import OutputFolder

FORMAT_VERSION = 3
_CHECKPOINT = "checkpoint.npz"


def write_arrays(fitted: Fitted, folder: Path, beside_saved_model: bool = False, **more: object) -> None:
    backbone, source, support = fitted.model.backbone, fitted.model.source, fitted.support
    if backbone and backbone.is_function and fitted.model.embeds and beside_saved_model:
        more["served_backbone"] = backbone.to_json() | {"weights": list(backbone.weights)}
    elif backbone:
        backbone.save(folder / BACKBONE_FILE)
    if isinstance(source, Checkpoint):
        replace(source, path=folder / _CHECKPOINT).save()
    record = {
        "format_version": FORMAT_VERSION,
        "backbone": backbone and backbone.digest,
        "head": asdict(source) if isinstance(source, HeadChoice) else None,
        "classes": support.classes,
        "photos": support.names,
        "digests": support.digests,
        "rejection": fitted.rejection and fitted.rejection._asdict(),
        "assessment": asdict(fitted.assessment),
        **more,
    }
    arrays = {
        "labels": support.labels,
        "rows": support.rows,
        "thumbnails": np.frombuffer(b"".join(support.thumbnails), np.uint8),
        "thumbnail_ends": np.cumsum([len(thumbnail) for thumbnail in support.thumbnails]),
    }
    write_archive(folder / CLASSIFIER, record, arrays)


def save(fitted: Fitted, target: OutputFolder, **more: object) -> None:
    with target.writing() as staging:
        try:
            write_saved_model(fitted, staging)
        except tf.errors.OpError as error:
            raise OSError(None, error.message) from None
        card = model_card(fitted).encode()
        write_arrays(fitted, staging / EXTRAS, beside_saved_model=True, card=hashlib.sha256(card).hexdigest(), **more)
        (staging / CARD).write_bytes(card)


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Its only head was logistic regression."""
    if not (old := record["logistic"]):
        return record | {"head": None}
    settings = LOGISTIC | {"penalty": 1 / old["strength"]}
    return record | {
        "head": {"method": "logistic", "settings": settings, "gain": old["gain"], "gain_decay": old["gain_decay"]}
    }


def _backbone(folder: Path, record: dict[str, Any]) -> Backbone:
    if served := record.get("served_backbone"):
        backbone = Backbone.from_json(served, read_backbone_weights(folder, served["weights"]))
    else:
        backbone = Backbone.load(folder / EXTRAS / BACKBONE_FILE)
    if backbone.digest != record["backbone"]:
        raise ValueError("its backbone's weights are another model's")
    return backbone


def read(folder: Path) -> tuple[Model, Support, dict[str, Any]]:
    """With its record, in today's version."""
    with opening_export(folder) as path:
        record, arrays = read_archive(path)
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer metashot. Upgrade metashot to open it.")
        record = _from_version_1(record) if record["format_version"] == 1 else record
        backbone = _backbone(folder, record) if record["backbone"] else None
        source = HeadChoice(**record["head"]) if record["head"] else Checkpoint.load(path.with_name(_CHECKPOINT))
        named = (
            {"ckpt": source.run.preset}
            if isinstance(source, Checkpoint)
            else {"backbone": backbone and backbone.history.name}
        )
        record = dict[str, Any](digests=[""] * len(record["photos"]), rejection=None, arguments=named) | record
        thumbnails = [part.tobytes() for part in np.split(arrays["thumbnails"], arrays["thumbnail_ends"][:-1])]
        support = Support(
            record["classes"], arrays["labels"], record["photos"], record["digests"], arrays["rows"], thumbnails
        )
        return Model(backbone, source), support, record


def load(folder: Path) -> tuple[Fitted, dict[str, Any]]:
    """With the arguments of the `Classifier` that wrote it."""
    model, support, record = read(folder)
    with opening_export(folder):
        stored = record["assessment"]
        stored["score"] = stored["score"] and Score(**stored["score"])
        stored["suspects"] = [Suspect(*suspect) for suspect in stored["suspects"]]
        rejection = record["rejection"] and Rejection(**record["rejection"])
        return Fitted(model, support, Assessment(**stored), rejection), record["arguments"]
