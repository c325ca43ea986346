"""Omniglot as folders, as its two zips, or as TFDS prepares it. A class is `alphabet/characterNN`."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

from metashot.data.benchmarks import standard_classes
from metashot.data.datasets import tfds
from metashot.data.labelled import SPLITS
from metashot.data.locations import descend
from metashot.data.pixels.decoding import Picture
from metashot.data.pixels.form import ClassPictures, Form
from metashot.data.walking import files_under, is_hidden
from metashot.utils.errors import DAMAGED_ARCHIVE, DataError, some_of
from metashot.utils.flags import Flag

# With the SHA-256 of each one's zip, as TensorFlow Datasets records it.
PARTS = {
    "images_background": "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    "images_evaluation": "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
}


def _classes(drawings: Iterable[tuple[str, Picture]]) -> Iterator[ClassPictures]:
    """Yields the classes in Vinyals's split, which is not the split between the two parts."""
    standard = {name.lower(): (split, name) for split in SPLITS for name in standard_classes("omniglot", split)}
    members = defaultdict(list)
    for name, picture in drawings:
        members[name.lower()].append(picture)
    if unknown := [members[name][0].name for name in members if name not in standard]:
        raise DataError(
            f"These are of no Omniglot character: {some_of(unknown)}. Remove them, or train on your own classes "
            f"with {Flag('config', 'aml_folder')}."
        )
    return (ClassPictures(*standard[name], pictures) for name, pictures in members.items())


def _pictures(part: Path) -> Iterator[Picture]:
    if part.is_dir():
        yield from (Picture(file.path, Path(file.path)) for file in files_under(part))
        return
    try:
        with zipfile.ZipFile(part) as archive:
            for member in archive.infolist():
                if not member.is_dir() and not any(map(is_hidden, PurePath(member.filename).parts)):
                    yield Picture(f"{part}/{member.filename}", archive.read(member))
    except DAMAGED_ARCHIVE as error:
        raise DataError(f"{part} is truncated or not a zip archive ({error}). Download it again.") from None


def folders_or_zips(folder: Path) -> Form | None:
    found = [descend(folder, part) or descend(folder, f"{part}.zip") for part in PARTS]
    parts = [path for path in found if path]
    if len(parts) == 1:
        raise DataError(
            f"{folder / list(PARTS)[found.index(None)]} is missing. Put it, or its zip, beside {parts[0].name}."
        )
    if not parts and any(folder.glob("*/[Cc]haracter01")):  # both parts poured into one folder
        parts = [folder]

    def drawings() -> Iterator[tuple[str, Picture]]:
        for part in parts:
            for picture in _pictures(part):
                alphabet, character, _ = picture.name.replace(os.sep, "/").split("/")[-3:]
                if re.fullmatch(r"character\d+", character, re.IGNORECASE):
                    yield f"{alphabet}/{character}", picture

    if not parts:
        return None
    return Form("drawings in folders or zips", parts, lambda: _classes(drawings()), all(map(Path.is_dir, parts)))


def _tfds_class(features: Any, example: dict[str, Any]) -> str:
    return f"{features['alphabet'].int2str(example['alphabet'])}/character{example['alphabet_char_id'] + 1:02d}"


def tfds_records(folder: Path) -> Form | None:
    records = tfds.prepared(folder, "omniglot")
    if not records:
        return None
    # Its other splits, small1 and small2, repeat drawings of train.
    return Form("TFDS records", [records], lambda: _classes(tfds.labelled_pictures(records, "train+test", _tfds_class)))
