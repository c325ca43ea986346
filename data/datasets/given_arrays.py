"""The features or images that a program hands over as arrays."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image

from metashot.data.array_files import as_names
from metashot.data.datasets.arrays import divided_anew, labelled_by
from metashot.data.labelled import ALL, Dataset
from metashot.data.pixels.decoding import Picture, to_pixels
from metashot.data.source import Source
from metashot.data.spec import DataSpec
from metashot.utils.cache import cache_root, writing_to_cache
from metashot.utils.errors import DataError, UserError
from metashot.utils.files import replace_atomically


def _as_images(array: np.ndarray) -> np.ndarray:
    """Checks images [n,height,width] or [n,height,width,channels], and gives them as uint8 with channels."""
    images = array[..., None] if array.ndim == 3 else array
    if images.shape[-1] not in (1, 3):
        raise DataError(
            f"dataset: the images have the shape {array.shape}. Give them with 1 or 3 channels, on their last axis."
        )
    is_scaled = images.dtype.kind == "f" and 0 < images.max() <= 1
    if is_scaled or not 0 <= images.min() <= images.max() <= 255:
        raise DataError(
            f"dataset: the pixels go from {images.min():g} to {images.max():g}. Give them from 0 to 255, with no "
            "scaling or standardising."
        )
    return np.ascontiguousarray(images.round() if images.dtype.kind == "f" else images, np.uint8)


class CachedArrays(NamedTuple):
    dataset: str
    path: Path


def cached_file(rows: Any, labels: Any) -> CachedArrays:
    """Writes a program's features or images to a file, so that a run on them can be resumed and scored later."""
    try:
        rows = np.asarray(rows)
        rows = _as_images(rows) if rows.ndim in (3, 4) else np.ascontiguousarray(rows, np.float32)
        labels = np.array(np.asarray(labels).tolist())
        if labels.dtype == object:  # as where one is None
            labels = as_names(labels)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"dataset: give features [rows, width] of one width, or images of one size, and one label a row ({error})."
        ) from None
    digest = xxhash.xxh3_128(repr([(array.shape, array.dtype) for array in (rows, labels)]).encode())
    for array in (rows, labels):
        digest.update(array.reshape(-1).view(np.uint8).data)
    path = cache_root() / "arrays" / f"{digest.hexdigest()}.npz"
    if not path.exists():
        with writing_to_cache(), replace_atomically(path) as file:
            np.savez(file, **{"images" if rows.ndim == 4 else "features": rows, "labels": labels})
    if rows.ndim != 4:
        return CachedArrays("features", path)
    return CachedArrays("grey_arrays" if rows.shape[-1] == 1 else "colour_arrays", path)


@dataclass(frozen=True)
class ImageArrays(Source):
    """Reads the images that `cached_file` wrote. They keep their size, unless one is asked for."""

    channels: int
    can_be_divided = True
    needs_data_dir = True

    def find(self, root: Path) -> Path | None:
        return root if root.is_file() else None

    def by_hand(self, root: Path) -> str:
        return "Give the arrays again, as dataset=(images, labels)."

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        if spec.class_split not in ("standard", "random", ALL):
            raise UserError("class_split takes lists only for files. Give each split's arrays by themselves.")
        arrays = dict(np.load(folder))
        images = rows = arrays["images"]
        wanted = self.pixels(spec.image_size or min(images.shape[1:3]))
        if images.shape[1:3] != (wanted.size, wanted.size):
            rows = np.stack([to_pixels(Image.fromarray(image.squeeze()), wanted) for image in images])
        whole = replace(
            labelled_by(rows, arrays, folder),
            pictures=lambda numbers: (Picture(f"row {row}", images[row].squeeze()) for row in np.sort(numbers)),
            pixels=wanted,
        )
        splits, how = {"test": whole}, "all are test classes"
        if spec.class_split != "standard":
            splits, how = divided_anew(whole, spec)
        is_drawn = spec.class_split == "random"
        return Dataset(spec.name, splits, "own images", lists_classes=True, class_split=how, uses_split_seed=is_drawn)
