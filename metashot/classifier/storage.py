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
from metashot.classifier.assessment import Assessment, Score, Suspect
from metashot.classifier.fitted import Fitted, Support
from metashot.classifier.heads import LOGISTIC, HeadChoice
from metashot.classifier.model import Model
from metashot.classifier.pages import model_card
from metashot.classifier.serving import write_saved_model
from metashot.classifier.targets import CARD, CLASSIFIER, EXTRAS
from metashot.errors import UserError
from metashot.files import UNREADABLE_ARCHIVE, read_archive, write_archive
from metashot.outputs import OutputFolder
from metashot.training.checkpoint import Checkpoint
from metashot.training.run_folder import BACKBONE_FILE

FORMAT_VERSION = 2
_CHECKPOINT = "checkpoint.npz"


def write_arrays(fitted: Fitted, folder: Path, **more: object) -> None:
    backbone, source, support = fitted.model.backbone, fitted.model.source, fitted.support
    if backbone:
        backbone.save(folder / BACKBONE_FILE)
    if isinstance(source, Checkpoint):
        replace(source, path=folder / _CHECKPOINT).save()
    record = {
        "format_version": FORMAT_VERSION,
        "backbone": backbone and backbone.digest,
        "head": asdict(source) if isinstance(source, HeadChoice) else None,
        "classes": support.classes,
        "photos": support.names,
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
        write_arrays(fitted, staging / EXTRAS, card=hashlib.sha256(card).hexdigest(), **more)
        (staging / CARD).write_bytes(card)


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Its only head was logistic regression."""
    if not (old := record["logistic"]):
        return record | {"head": None}
    settings = LOGISTIC | {"penalty": 1 / old["strength"]}
    return record | {
        "head": {"method": "logistic", "settings": settings, "gain": old["gain"], "gain_decay": old["gain_decay"]}
    }


def load(folder: Path) -> tuple[Fitted, dict[str, Any]]:
    """With the arguments of the `Classifier` that wrote it."""
    extras = folder / EXTRAS
    if not (extras / CLASSIFIER).is_file():
        state = f"has no {EXTRAS}/{CLASSIFIER}" if folder.exists() else "does not exist"
        raise UserError(f"--classifier: {folder} {state}. Name a folder that --export wrote; for a run, use --ckpt.")
    try:
        record, arrays = read_archive(extras / CLASSIFIER)
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer metashot. Upgrade metashot to open it.")
        backbone = Backbone.load(extras / BACKBONE_FILE) if record["backbone"] else None
        if backbone and backbone.digest != record["backbone"]:
            raise ValueError(f"its {BACKBONE_FILE} is another model's")
        record = _from_version_1(record) if record["format_version"] == 1 else record
        source = HeadChoice(**record["head"]) if record["head"] else Checkpoint.load(extras / _CHECKPOINT)
        thumbnails = [part.tobytes() for part in np.split(arrays["thumbnails"], arrays["thumbnail_ends"][:-1])]
        support = Support(record["classes"], arrays["labels"], record["photos"], arrays["rows"], thumbnails)
        stored = record["assessment"]
        stored["score"] = stored["score"] and Score(**stored["score"])
        stored["suspects"] = [Suspect(*suspect) for suspect in stored["suspects"]]
        named = (
            {"ckpt": source.run.preset}
            if isinstance(source, Checkpoint)
            else {"backbone": backbone and backbone.history.name}
        )
        return Fitted(Model(backbone, source), support, Assessment(**stored)), record.get("arguments", named)
    except (*UNREADABLE_ARCHIVE, FileNotFoundError) as error:
        raise UserError(f"The export {folder} is damaged ({error}). Copy the whole folder again.") from None
