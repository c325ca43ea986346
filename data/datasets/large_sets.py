"""ImageNet and Places2, which only pre-training uses: one training split, as raw folders or from TFDS."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from metashot.data.benchmarks import standard_classes
from metashot.data.caveats import Caveat, Kind
from metashot.data.datasets import tfds
from metashot.data.labelled import SPLITS, Dataset
from metashot.data.leaks import is_wordnet_id
from metashot.data.locations import descend
from metashot.data.pixels.cache import cached_images
from metashot.data.pixels.form import ClassPictures, Form, pictures_of
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.data.walking import files_under, has_images, is_followed, subfolders
from metashot.utils.errors import DataError, some_of

_TRAINING_FOLDERS = (
    *("train", "ILSVRC2012_img_train", "ILSVRC/Data/CLS-LOC/train", "Data/CLS-LOC/train", "CLS-LOC/train"),
    *("data_256", "data_large", "data_256_standard", "data_large_standard"),
)
_MOST_ENCLOSURES = 3


def _class_archives(folder: Path) -> list[Path]:
    """Lists the archives that ImageNet's own holds, one for each class."""
    return sorted(path for path in folder.glob("*.tar") if is_wordnet_id(path.stem.lower()))


def _imagenet_folders(train: Path) -> Iterator[tuple[str, Path]]:
    folders = subfolders(train)
    accounted_for = {folder.name.lower() for folder in folders} | _mini_classes()
    if packed := [path.name for path in _class_archives(train) if path.stem.lower() not in accounted_for]:
        raise DataError(
            f"{train} holds classes that are still packed: {some_of(packed)}. Unpack them there, with: "
            'for f in n*.tar; do mkdir -p "${f%.tar}" && tar -xf "$f" -C "${f%.tar}"; done'
        )
    if others := [folder for folder in folders if not is_wordnet_id(folder.name.lower()) and has_images(folder)]:
        raise DataError(
            f"{some_of(others)}: not named by a WordNet id such as n01440764, so miniImageNet's classes cannot be "
            "told from the rest. Rename or remove these folders."
        )
    return ((folder.name.lower(), folder) for folder in folders if is_wordnet_id(folder.name.lower()))


def _places_folders(train: Path, folder: Path | None = None) -> Iterator[tuple[str, Path]]:
    """Yields each class with its folder.

    Its archives nest classes to uneven depths: `a/airfield`, but `c/church/indoor`.
    """
    for inner in subfolders(folder or train):
        if not is_followed(inner, [train]):
            continue
        if subfolders(inner):
            yield from _places_folders(train, inner)
        else:
            yield re.sub(r"^\w/", "", inner.relative_to(train).as_posix()), inner


def _mini_classes() -> set[str]:
    return {name for split in SPLITS for name in standard_classes("miniImageNet", split)}


@dataclass(frozen=True)
class LargeSet(Source):
    title: str
    prefixes: tuple[str, ...]  # of the folder that holds it in a data root
    tfds_name: str
    class_folders: Callable[[Path], Iterator[tuple[str, Path]]]
    classes: int
    least_images: int  # of the whole set, rounded down
    left_out: Callable[[], set[str]] = set

    def _training_folder(self, folder: Path) -> Path | None:
        inside = (descend(folder, *name.split("/")) for name in _TRAINING_FOLDERS)
        found = next((path for path in inside if path and path.is_dir()), None)
        holds_classes = folder.name.lower() in map(str.lower, _TRAINING_FOLDERS) or any(
            is_wordnet_id(inner.stem.lower()) for inner in (*subfolders(folder), *_class_archives(folder))
        )
        return (self._training_folder(found) or found) if found else folder if holds_classes else None

    def find(self, root: Path, depth: int = 0) -> Path | None:
        if not root.is_dir() or depth > _MOST_ENCLOSURES:
            return None
        if found := tfds.prepared(root, self.tfds_name) or self._training_folder(root):
            return found
        inner = subfolders(root)
        named = [folder for folder in inner if folder.name.lower().startswith(self.prefixes)]
        enclosed = inner if depth and len(inner) == 1 else []
        return next(filter(None, (self.find(folder, depth + 1) for folder in named or enclosed)), None)

    def by_hand(self, root: Path) -> str:
        return (
            f"{self.title} is not downloaded for you. Put its class folders in {root / self.prefixes[0] / 'train'}, "
            f"or name the folder in which TFDS has prepared {self.tfds_name}."
        )

    def _form(self, folder: Path) -> Form:
        left_out = self.left_out()

        def records() -> Iterator[ClassPictures]:
            pictures = tfds.labelled_pictures(folder, "train", lambda kinds, row: kinds["label"].int2str(row["label"]))
            return (ClassPictures("train", name, [picture]) for name, picture in pictures if name not in left_out)

        def folders() -> Iterator[ClassPictures]:
            for name, inner in self.class_folders(folder):
                if name not in left_out:
                    files = files_under(inner, [folder], say=True)
                    yield ClassPictures("train", name, pictures_of([Path(file.path) for file in files]))

        if tfds.prepared(folder, self.tfds_name):
            return Form("TFDS records", [folder], records)
        return Form("class folders", [folder], folders, file_per_picture=True)

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        form = self._form(folder)
        cache = cached_images(form, self.pixels(spec.image_size), variant=spec.name)
        train = cache.labelled_set(cache.classes, str(folder))
        count = len(train.classes)
        caveats = []
        if count != self.classes:
            caveats.append(Caveat(Kind.NOT_STANDARD, f"{count:,} classes, where {self.title} has {self.classes:,}"))
        elif len(train.order) < self.least_images:
            text = f"{len(train.order):,} images, where {self.title} has over {self.least_images:,}"
            caveats.append(Caveat(Kind.NOT_STANDARD, text))
        origin = f"{self.title}, from {form.description}"
        return Dataset(spec.name, {"train": train}, origin, caveats, is_whole_benchmark=not caveats)


IMAGENET_900 = LargeSet(
    "ImageNet without miniImageNet",
    ("imagenet", "ilsvrc"),
    "imagenet2012",
    _imagenet_folders,
    900,
    1_100_000,
    _mini_classes,
)
PLACES2 = LargeSet("Places365-Standard", ("places",), "places365_small", _places_folders, 365, 1_800_000)
