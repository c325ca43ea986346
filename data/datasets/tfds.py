"""Data sets as TensorFlow Datasets prepares them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from metashot.data.pixels.decoding import Picture
from metashot.utils.errors import DataError


def prepared(folder: Path, name: str) -> Path | None:
    """Returns `folder`, or its newest version folder, if that holds records of the data set `name`."""
    versions = sorted(
        path.parent for path in (*folder.glob("dataset_info.json"), *folder.glob("[0-9]*/dataset_info.json"))
    )
    return versions[-1] if versions and any(versions[-1].glob(f"{name}-*")) else None


def labelled_pictures(
    folder: Path, split: str, class_name: Callable[[Any, dict[str, Any]], str]
) -> Iterator[tuple[str, Picture]]:
    """Yields undecoded images in a fixed order. `class_name` takes the data set's features and one example."""
    if any(folder.glob("*.array_record*")):
        raise DataError(
            f"{folder} is in TFDS's ArrayRecord format, which metashot does not read. "
            'Prepare it again with file_format="tfrecord", or use the image files themselves.'
        )
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise DataError(
            f"{folder} is in TFDS's form, which needs `pip install tensorflow-datasets importlib_resources`."
        ) from None
    import tensorflow as tf

    try:
        builder = tfds.builder_from_directory(folder)
        examples = builder.as_dataset(split=split, decoders={"image": tfds.decode.SkipDecoding()})
        for number, example in enumerate(examples.as_numpy_iterator()):
            name = class_name(builder.info.features, example)
            yield name, Picture(f"{folder}/{name}/{number}.png", example["image"])
    except (tf.errors.OpError, ValueError, KeyError, NotImplementedError) as error:
        raise DataError(f"{folder} is not a whole TFDS data set ({error}). Prepare it again.") from None
