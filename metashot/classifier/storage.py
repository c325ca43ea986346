"""An export folder: a SavedModel, a model card, and the plain arrays from which metashot loads it again.

A SavedModel is a program, so metashot never opens it.
"""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from metashot.backbones.backbone import FILE_NAME, Backbone
from metashot.classifier.assessment import Assessment, Score, Suspect
from metashot.classifier.fitted import Fitted, Support
from metashot.classifier.heads import Logistic
from metashot.classifier.model import Model
from metashot.classifier.outputs import CARD, CLASSIFIER, EXTRAS, check_export_folder
from metashot.classifier.pages import model_card
from metashot.classifier.serving import write_saved_model
from metashot.errors import UserError
from metashot.files import UNREADABLE_ARCHIVE, read_archive, replace_folder, write_archive
from metashot.training.checkpoint import Checkpoint

FORMAT_VERSION = 1
_CHECKPOINT = "checkpoint.npz"


def _write_arrays(fitted: Fitted, folder: Path) -> None:
    backbone, source, support = fitted.model.backbone, fitted.model.source, fitted.support
    if backbone:
        backbone.save(folder / FILE_NAME)
    if isinstance(source, Checkpoint):
        replace(source, path=folder / _CHECKPOINT).save()
    record = {
        "format_version": FORMAT_VERSION,
        "backbone": backbone and backbone.digest,
        "logistic": asdict(source) if isinstance(source, Logistic) else None,
        "classes": support.classes,
        "photos": support.names,
        "assessment": asdict(fitted.assessment),
    }
    arrays = {
        "labels": support.labels,
        "rows": support.rows,
        "thumbnails": np.frombuffer(b"".join(support.thumbnails), np.uint8),
        "thumbnail_ends": np.cumsum([len(thumbnail) for thumbnail in support.thumbnails]),
    }
    write_archive(folder / CLASSIFIER, record, arrays)


def save(fitted: Fitted, folder: Path) -> None:
    check_export_folder(folder)
    with replace_folder(folder) as staging:
        try:
            write_saved_model(fitted, staging)
        except tf.errors.OpError as error:
            raise OSError(None, error.message) from None
        _write_arrays(fitted, staging / EXTRAS)
        (staging / CARD).write_text(model_card(fitted), encoding="utf-8")


def load(folder: Path) -> Fitted:
    extras = folder / EXTRAS
    if not (extras / CLASSIFIER).is_file():
        state = f"has no {EXTRAS}/{CLASSIFIER}" if folder.exists() else "does not exist"
        raise UserError(f"--classifier: {folder} {state}. Name a folder that --export wrote; for a run, use --ckpt.")
    try:
        record, arrays = read_archive(extras / CLASSIFIER)
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer metashot. Upgrade metashot to open it.")
        backbone = Backbone.load(extras / FILE_NAME) if record["backbone"] else None
        if backbone and backbone.digest != record["backbone"]:
            raise ValueError(f"its {FILE_NAME} is another model's")
        source = Logistic(**record["logistic"]) if record["logistic"] else Checkpoint.load(extras / _CHECKPOINT)
        thumbnails = [part.tobytes() for part in np.split(arrays["thumbnails"], arrays["thumbnail_ends"][:-1])]
        support = Support(record["classes"], arrays["labels"], record["photos"], arrays["rows"], thumbnails)
        stored = record["assessment"]
        stored["score"] = stored["score"] and Score(**stored["score"])
        stored["suspects"] = [Suspect(*suspect) for suspect in stored["suspects"]]
        return Fitted(Model(backbone, source), support, Assessment(**stored))
    except (*UNREADABLE_ARCHIVE, FileNotFoundError) as error:
        raise UserError(f"The export {folder} is damaged ({error}). Copy the whole folder again.") from None
