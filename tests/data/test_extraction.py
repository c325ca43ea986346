import shutil
from dataclasses import replace

import numpy as np
import pytest

from metashot.data.extraction import extracted
from metashot.data.pixels.decoding import PixelFormat
from metashot.utils.errors import DataError
from tests.data.images import samples


class Flatten:
    """Its features are the pixels. It stops, as if by Ctrl-C, after `calls` batches."""

    def __init__(self, pixels, calls=1000):
        self.pixels, self.identity, self.calls = pixels, str(pixels), calls

    def __call__(self, images):
        self.calls -= 1
        if self.calls < 0:
            raise KeyboardInterrupt
        return np.float32(images).reshape(len(images), -1)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METASHOT_CACHE", str(tmp_path / "cache"))


def by_class(labelled):
    return np.concatenate(list(labelled.rows_by_class())).reshape(len(labelled.order), -1)


@pytest.mark.parametrize(
    ("name", "write", "pixels"),
    [
        ("mini", samples.write_split_folders, PixelFormat(20, 3)),
        ("mini", samples.write_cache_pickles, PixelFormat(20, 3)),
        ("omniglot", samples.write_omniglot, PixelFormat(20, 1, True)),
    ],
)
def test_features_come_from_the_source_files_and_keep_each_rows_place(name, write, pixels, tmp_path):
    folder = write(tmp_path / "data")
    samples.write(folder / "train" / samples.CLASSES["train"][0] / "0 notes.txt", b"a stray file")
    direct = samples.load(name, folder, image_size=20).splits
    for split, images in samples.load(name, folder).splits.items():
        features = extracted(images, Flatten(pixels))
        assert (features.classes, features.class_digests) == (images.classes, images.class_digests)
        if name == "omniglot":  # its rows are ordered by their pixels, which differ with the size
            for ours, expected in zip(features.rows_by_class(), direct[split].rows_by_class(), strict=True):
                assert {np.uint8(row).tobytes() for row in ours} == {row.tobytes() for row in expected}
        else:
            assert (by_class(features) == by_class(direct[split])).all()


def test_it_resumes_after_a_torn_write_and_then_never_runs_again(tmp_path):
    folder = tmp_path / "data"
    for split, names in samples.CLASSES.items():
        samples.write_classes(folder / split, names, 30 if split == "train" else 1)
    images, pixels = samples.load("mini", folder).splits["train"], PixelFormat(16, 3)
    with pytest.raises(KeyboardInterrupt):
        extracted(images, Flatten(pixels, calls=2))  # two calls make 64 of the 90 rows
    (partial,) = (tmp_path / "cache/features").glob("*.partial")
    partial.write_bytes(partial.read_bytes() + bytes(5000))
    assert (by_class(extracted(images, Flatten(pixels, calls=2))) == by_class(images)).all()
    assert isinstance(extracted(images, Flatten(pixels, calls=0)).rows, np.memmap)


def test_non_finite_features_are_refused(tmp_path, monkeypatch):
    images = samples.load("mini", samples.write_split_folders(tmp_path / "data")).splits["val"]
    monkeypatch.setattr(Flatten, "__call__", lambda _, images: np.full((len(images), 2), np.nan, np.float32))
    with pytest.raises(DataError, match="NaN or infinite features for the val split"):
        extracted(images, Flatten(PixelFormat(16, 3)))


def test_rows_that_are_decoded_already_are_not_decoded_again(tmp_path):
    images = samples.load("omniglot", samples.write_omniglot(tmp_path / "data")).splits["train"]
    decoded_again = extracted(replace(images, pixels=None), Flatten(images.pixels)).rows.copy()
    shutil.rmtree(tmp_path / "cache/features")
    shutil.rmtree(tmp_path / "data")
    assert (extracted(images, Flatten(images.pixels)).rows == decoded_again).all()
