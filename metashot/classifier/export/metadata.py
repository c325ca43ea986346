"""The metadata by which MediaPipe knows a LiteRT file's input and labels.

MediaPipe's own writer would bring OpenCV and its whole runtime with it, for these few tables of its schema
(`metadata_schema.fbs`). A table here is a list of its fields, in the schema's order.
"""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from tensorflow.lite.tools import flatbuffer_utils

from metashot.utils.text import one_line
from metashot.version import __version__

_LABELS = "labels.txt"
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES, _RGB, _NORMALIZATION, _AXIS_LABELS = 1, 2, 1, 1, 2  # the schema's enumerations


def _add(builder: flatbuffers.Builder, value: Any) -> int:
    """Adds text; an array of numbers; a tuple, which is a vector of tables; or a table."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, tuple):
        tables = [_add(builder, table) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    offsets = {slot: _add(builder, field) for slot, field in enumerate(value) if not isinstance(field, int | None)}
    builder.StartObject(len(value))
    for slot, field in enumerate(value):
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif field is not None:
            builder.PrependInt8Slot(slot, field, 0)
    return builder.EndObject()


def _metadata() -> bytes:
    zero, one, brightest = (np.full(1, value, np.float32) for value in (0, 1, 255))
    unchanged = [_NORMALIZATION, [zero, one]]  # the mean and the deviation: the model normalises by itself
    as_image, as_features = [_IMAGE_PROPERTIES, [_RGB]], [_FEATURE_PROPERTIES, []]
    image = ["image", "A whole photo, upright and resized.", None, as_image, (unchanged,), [brightest, zero]]
    labels = [_LABELS, None, _AXIS_LABELS]
    probabilities = ["probabilities", "One for each label.", None, as_features, None, [one, zero], (labels,)]
    graph = [None, None, (image,), (probabilities,)]
    model = ["Image classifier", f"Made by metashot {__version__}.", None, (graph,), None, None, None, "1.0.0"]
    builder = flatbuffers.Builder()
    builder.Finish(_add(builder, model), b"M001")
    return bytes(builder.Output())


def with_metadata(content: bytes, labels: Sequence[str]) -> bytes:
    """Adds the metadata, and after the model a zip archive with the labels, one to a line."""
    model, schema = flatbuffer_utils.read_model_from_bytearray(bytearray(content)), flatbuffer_utils.schema_fb
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer, buffer.data = "TFLITE_METADATA", len(model.buffers), np.frombuffer(_metadata(), np.uint8)
    model.buffers.append(buffer)
    model.metadata.append(entry)
    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LABELS), "".join(f"{one_line(label)}\n" for label in labels))
    return file.getvalue()
