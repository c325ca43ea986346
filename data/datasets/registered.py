"""A data set that a user's own code provides."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from metashot.data.labelled import SPLITS, Dataset, LabelledSet
from metashot.data.names import in_one_spelling, is_class, say_unlabelled
from metashot.data.pixels.decoding import Picture, decode_with_digests, depth_of_set
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.utils.errors import DataError
from metashot.utils.flags import Flag


def _picture(number: int, image: Any) -> Picture:
    return Picture(str(image), Path(image)) if isinstance(image, str | Path) else Picture(f"{number}.png", image)


class DataSource(Source):
    """A data set. Once registered, its `name` works as the setting `dataset`, and as `--dataset`.

    Its images are held in memory, at `image_size` pixels a side and with `channels` channels (1 or 3).
    If its rows are feature vectors, set `holds_images` to False.
    """

    name: ClassVar[str]

    @abstractmethod
    def examples(self, data_dir: Path) -> Iterable[tuple[str, Any, Any]]:
        """Yields each row as (split, class name, image), in a fixed order.

        An image is a path, a PIL image or an array.
        """

    def _labelled(self, examples: list[tuple[str, Any]], source: str, size: int, bits: int) -> LabelledSet:
        names = in_one_spelling([name for name, _ in examples])
        numbers = list(map(str, range(len(examples))))
        if not self.holds_images:
            return LabelledSet.from_names(np.array([row for _, row in examples], np.float32), names, numbers, source)
        pictures = [_picture(number, row)._replace(bits=bits) for number, (_, row) in enumerate(examples)]
        rows, digests = [], []
        for picture, found in zip(pictures, decode_with_digests(pictures, self.pixels(size)), strict=True):
            if not isinstance(found, tuple):
                raise DataError(f"Cannot read {found or picture.name} of {source}. Give an image.")
            rows.append(found[0])
            digests.append(found[1])

        def sources(wanted: np.ndarray) -> Iterator[Picture]:
            return (pictures[number] for number in np.sort(wanted))

        labelled = LabelledSet.from_names(np.array(rows), names, numbers, source)
        return replace(labelled, pictures=sources, row_digests=np.array(digests, np.uint64))

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        by_split: dict[str, list[tuple[str, Any]]] = {split: [] for split in SPLITS}
        unlabelled = 0
        for split, label, row in self.examples(folder):
            if split not in by_split:
                raise DataError(f"The data set {spec.name} gives the split {split!r}. Give train, val or test.")
            if label is None or not is_class(str(label)):
                unlabelled += 1
            else:
                by_split[split].append((str(label), row))
        say_unlabelled(unlabelled, spec.name)
        images = [row for examples in by_split.values() for _, row in examples] if self.holds_images else []
        bits = depth_of_set([_picture(number, image) for number, image in enumerate(images)])
        splits = {
            split: self._labelled(examples, f"the {split} split of {spec.name}", spec.image_size, bits)
            for split, examples in by_split.items()
            if examples
        }
        if not splits:
            raise DataError(f"The data set {spec.name} gives no examples from {folder}. Check {Flag('data_dir')}.")
        return Dataset(spec.name, splits, f"the registered data set {spec.name}", lists_classes=True)
