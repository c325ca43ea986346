"""Writes a backbone's features as LEO's embeddings are laid out."""

import json
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from metashot.backbones.backbone import Backbone
from metashot.data.caveats import caveats_to_json
from metashot.data.extraction import source_pictures
from metashot.data.features import FORMAT_VERSION, file_name, make_key
from metashot.data.labelled import SPLITS, Dataset
from metashot.data.leaks import classes_with_images
from metashot.runs.folder import BACKBONE_FILE
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, check_place

_PROVENANCE = "provenance.json"


def _is_no_link(path: Path, _: Path) -> bool:
    return not path.is_symlink()


def claim(out: Path, stated: Mapping[str, Any]) -> dict[str, OutputFile]:
    """Claims the folder's files. It may hold them already only if its provenance has what is `stated`."""
    is_ours = False
    with suppress(OSError, ValueError, AttributeError):
        is_ours = stated.items() <= json.loads((out / _PROVENANCE).read_bytes()).items()
    check_place(out / _PROVENANCE, Flag("out"))
    names = (_PROVENANCE, BACKBONE_FILE, *map(file_name, SPLITS))
    if not is_ours and (taken := [name for name in names if (out / name).exists()]):
        raise UserError(
            f"{out} already holds a {taken[0]} from another backbone or other images. Use another {Flag('out')}."
        )
    return {name: OutputFile(out / name, Flag("out"), partial(_is_no_link, out / name)) for name in names}


def write_features(images: Dataset, backbone: Backbone, features: Callable[[], Dataset], out: Path) -> Dataset:
    """Writes the folder. The provenance goes first, so that a folder never holds features that it does not describe."""
    fingerprints = {name: split["fingerprint"] for name, split in images.provenance()["splits"].items()}
    identity = {"backbone": backbone.digest, "images": fingerprints}
    files = claim(out, identity)
    caveats = list(dict.fromkeys([*images.caveats, *backbone.history.caveats]))
    seen = backbone.history.seen
    # Features no longer show which images they came from, so a class of seen images joins those seen by name.
    renamed = [name for split in images.splits.values() for name in classes_with_images(seen.images, split)]
    trained_on = None if seen.classes is None and not renamed else sorted({*(seen.classes or ()), *renamed})
    chose = [name for split in images.splits.values() for name in classes_with_images(seen.chosen_images, split)]
    classes = {"trained_on": trained_on, "chosen_on": sorted({*seen.chosen_on, *chose})}
    stated = {"extractor": str(backbone), **caveats_to_json(caveats), **identity, **classes}
    files[_PROVENANCE].write({"format_version": FORMAT_VERSION, **stated})
    if not (out / BACKBONE_FILE).exists():  # it may be the input
        backbone.save(out / BACKBONE_FILE)
    for name, split in (made := features()).splits.items():
        labels = split.labels[np.argsort(split.order)]
        pictures = zip(labels, source_pictures(images.splits[name]), strict=True)
        keys = [
            make_key(row, split.classes[label], PurePath(picture.name).name)
            for row, (label, picture) in enumerate(pictures)
        ]
        with files[file_name(name)].writing() as file:
            # Protocol 5 writes the mapped rows as they lie, with no copy in memory.
            pickle.dump({"embeddings": np.asarray(split.rows), "keys": np.array(keys), "labels": labels}, file, 5)
    return made
