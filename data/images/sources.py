"""The image data sets: where each is looked for, in which forms, and where it is downloaded from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..benchmarks import check_test_classes
from ..download import explain_failure, fetch
from ..errors import DataError
from ..labelled import SPLITS, Dataset, LabelledSet
from ..staging import staging_folder
from . import omniglot, pickles
from .cache import cached_images
from .csv_lists import csv_lists
from .decoding import PixelFormat
from .folders import divide_classes, draw_classes, own_folders, split_folders
from .form import Form, subfolders

_MOST_ENCLOSURES = 4
_BENCHMARKS = ("miniimagenet", "tieredimagenet", "omniglot")


def _plain_name(folder: Path) -> str:
    return "".join(filter(str.isalpha, folder.name.lower()))


@dataclass(frozen=True)
class ImageSource:
    benchmark: str | None  # None for a user's own classes
    forms: Sequence[Callable[[Path], Form | None]]
    layout: str  # how to lay it out by hand
    images: int = 0  # in the whole benchmark
    urls: Sequence[str] = ()

    @property
    def is_public(self) -> bool:
        return bool(self.urls)

    def _form(self, folder: Path) -> Form | None:
        return next(filter(None, (form(folder) for form in self.forms)), None)

    def holds(self, folder: Path) -> bool:
        return self._form(folder) is not None

    def _candidates(self, folder: Path, depth: int = 0) -> Iterator[Path]:
        """Folders named after the benchmark, `folder` itself, and what it merely encloses."""
        inner = subfolders(folder) if depth < _MOST_ENCLOSURES else []
        for named in inner:
            if self.benchmark and _plain_name(named) == self.benchmark.lower():
                yield from self._candidates(named, depth + 1)
        yield folder
        if len(inner) == 1 and not (self.benchmark and _plain_name(inner[0]) in _BENCHMARKS):
            yield from self._candidates(inner[0], depth + 1)

    def find(self, root: Path) -> Path | None:
        return next(filter(self.holds, self._candidates(root)), None) if root.is_dir() else None

    def by_hand(self, root: Path) -> str:
        folder = root / self.benchmark.lower() if self.benchmark else root
        downloads = f", or the files at {' '.join(self.urls)}" if self.urls else ""
        return f"To place the files by hand, put in {folder}: {self.layout}{downloads}"

    def download(self, root: Path) -> None:
        assert self.benchmark
        name = self.benchmark.lower()
        with explain_failure(self.benchmark, self.by_hand(root)), staging_folder(root, name) as staging:
            if self.find(root):  # another process fetched it while this one waited
                return
            for url in self.urls:
                fetch(url, staging / url.rpartition("/")[2])
            form = self._form(staging)
            if form is None or not sum(1 for _ in form.classes()):  # reads every file through
                raise DataError("the files hold no images")
            staging.rename(root / name)

    def read(self, name: str, folder: Path, **options: int) -> Dataset:
        form = self._form(folder)
        assert form
        is_omniglot = self.benchmark == "Omniglot"
        wanted = PixelFormat(options["image_size"], 1 if is_omniglot else 3, inverted=is_omniglot)
        # TFDS keeps no file names, so only their pixels can put Omniglot's drawings in one order in all forms.
        cache = cached_images(form, wanted, by_content=is_omniglot)
        stated = [(cached.split, cached.name) for cached in cache.classes]
        divided = [split for split, _ in stated] if self.benchmark else divide_classes(stated, options["split_seed"])
        is_random = options.get("class_split") == "random"
        if is_random:
            divided = draw_classes([name for _, name in stated], {"test": 423, "val": 100}, options["split_seed"])

        def labelled_set(split: str) -> LabelledSet:
            members = [cached for cached, its_split in zip(cache.classes, divided, strict=True) if its_split == split]
            source = f"the {split} split of {folder}"
            if not members:
                raise DataError(
                    f"There are no classes for {source}. Each of the three splits needs classes of its own."
                )
            return cache.labelled_set(members, source, quarter_turns=is_omniglot)

        splits = {split: labelled_set(split) for split in SPLITS}
        caveats = check_test_classes(self.benchmark, splits) if self.benchmark and not is_random else []
        if self.benchmark and len(cache.rows) != self.images:
            caveats.append(f"{len(cache.rows):,} images, where {self.benchmark} has {self.images:,}")
        origin = f"{self.benchmark or 'own images'}, from {form.description}"
        return Dataset(name, splits, origin, caveats, lists_classes=self.benchmark is None or is_random)


_SPLIT_FOLDERS = "train, val and test folders of class folders"

MINI = ImageSource(
    "miniImageNet",
    (split_folders, csv_lists, pickles.cache_pickles, pickles.category_pickles),
    _SPLIT_FOLDERS,
    images=60_000,
    urls=[
        f"https://zenodo.org/record/7978538/files/mini-imagenet-cache-{split}.pkl"
        for split in ("train", "validation", "test")
    ],
)
TIERED = ImageSource("tieredImageNet", (split_folders, pickles.png_pickles), _SPLIT_FOLDERS, images=779_165)
OMNIGLOT = ImageSource(
    "Omniglot",
    (omniglot.folders_or_zips, omniglot.tfds_records),
    " and ".join(omniglot.PARTS),
    images=32_460,
    urls=[f"https://github.com/brendenlake/omniglot/raw/master/python/{part}.zip" for part in omniglot.PARTS],
)
OWN_FOLDER = ImageSource(
    None, (csv_lists, own_folders), "one folder of images for each class, and at least six classes"
)
