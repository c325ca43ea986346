"""Finds LEO's embeddings under a data root, or downloads them."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from metashot.data.download import downloads
from metashot.data.features import OWN_FEATURES, file_name, read_features
from metashot.data.labelled import SPLITS, Dataset
from metashot.data.locations import descend
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.utils.errors import DataError
from metashot.utils.flags import Flag

URL = "https://storage.googleapis.com/leo-embeddings/embeddings.zip"
_PUBLISHED = (("miniImageNet", "center"), ("miniImageNet", "multiview"), ("tieredImageNet", "center"))


def _holds_features(folder: Path) -> bool:
    return any(descend(folder, file_name(split)) for split in SPLITS)


@dataclass(frozen=True)
class Embeddings(Source):
    benchmark: str
    view: str
    is_public = True
    holds_images = False
    folder_names = ("embeddings",)

    def find(self, root: Path) -> Path | None:
        """Finds the pickles' folder.

        `root` may be any folder on the way to the pickles. Unzipping often doubles `embeddings`.
        """
        way = ("embeddings", "embeddings", self.benchmark, self.view)
        for start in range(len(way) + 1):
            folder = descend(root, *way[start:])
            if folder and _holds_features(folder):
                return folder
        return None

    def by_hand(self, root: Path) -> str:
        expected = root / "embeddings" / self.benchmark / self.view / file_name("{train,val,test}")
        return f"To place the files by hand, unzip {URL} to get {expected}. {OWN_FEATURES}"

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        for benchmark, view in set(_PUBLISHED) - {(self.benchmark, self.view)}:
            if folder.resolve().as_posix().lower().endswith(f"/{benchmark}/{view}".lower()):
                raise DataError(
                    f"{folder} holds {benchmark}/{view}, but the data set {spec.name} is {self.benchmark}/{self.view}. "
                    f"Choose another preset or {Flag('data_dir')}."
                )
        files = {}
        for split in SPLITS:
            path = descend(folder, file_name(split))
            if path is None:
                raise DataError(f"{folder / file_name(split)} is missing. Put it beside the other splits' files.")
            files[split] = path
        return read_features(spec.name, self.benchmark, files)

    def download(self, root: Path) -> None:
        with downloads("LEO's embeddings", root, self.by_hand(root)) as fetch:
            if self.find(root):  # another process fetched them while this one waited
                return
            folder, own = fetch({URL: None}), f"/{self.benchmark}/{self.view}/".lower()
            with zipfile.ZipFile(next(folder.iterdir())) as archive:
                archive.extractall(folder, [name for name in archive.namelist() if own in f"/{name}".lower()])
            unpacked = self.find(folder)
            if unpacked is None:
                raise DataError(f"the archive has no {self.benchmark}/{self.view}")
            self.read(DataSpec("download", unpacked), unpacked)
            target = root / "embeddings" / self.benchmark / self.view
            target.parent.mkdir(parents=True, exist_ok=True)
            unpacked.rename(target)
