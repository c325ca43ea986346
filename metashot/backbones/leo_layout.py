"""Writes a backbone's features as LEO's embeddings are laid out, which is what AWGIM reads."""

import json
import pickle
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np

from metashot.backbones.backbone import FILE_NAME, Backbone
from metashot.data.extraction import source_pictures
from metashot.data.features import file_name, make_key
from metashot.data.labelled import Dataset
from metashot.errors import UserError
from metashot.files import replace_atomically, write_json

FORMAT_VERSION = 1


def _claim(out: Path, images: Dataset, backbone: Backbone) -> None:
    """The provenance goes first, so that a folder never holds features that it does not describe."""
    provenance = {
        "format_version": FORMAT_VERSION,
        "extractor": str(backbone),
        "caveats": list(dict.fromkeys([*images.caveats, *backbone.history.caveats])),
        "backbone": backbone.digest,
        "images": {name: split["fingerprint"] for name, split in images.provenance()["splits"].items()},
        "trained_on": backbone.history.trained_on,
    }
    is_ours = False
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        stored = json.loads((out / "provenance.json").read_bytes())
        is_ours = all(stored[key] == provenance[key] for key in ("backbone", "images"))
    names = ("provenance.json", FILE_NAME, *map(file_name, images.splits))
    if not is_ours and (taken := [name for name in names if (out / name).exists()]):
        raise UserError(f"{out} already holds a {taken[0]} from another backbone or other images. Use another --out.")
    write_json(out / "provenance.json", provenance)


def write_features(images: Dataset, backbone: Backbone, out: Path) -> Dataset:
    _claim(out, images, backbone)
    backbone.save(out / FILE_NAME)
    features = backbone.embed(images)
    for name, split in features.splits.items():
        labels = split.labels[np.argsort(split.order)]
        pictures = zip(labels, source_pictures(images.splits[name]), strict=True)
        keys = [
            make_key(row, split.classes[label], PurePath(picture.name).name)
            for row, (label, picture) in enumerate(pictures)
        ]
        with replace_atomically(out / file_name(name)) as file:
            # Protocol 5 writes the mapped rows as they lie, with no copy in memory.
            pickle.dump({"embeddings": np.asarray(split.rows), "keys": np.array(keys), "labels": labels}, file, 5)
    return features
