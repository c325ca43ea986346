import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from metashot.data.supervised import ImageBatches, held_out
from tests.helpers import numbered_set

POOL = replace(numbered_set([3, 5, 4]), rows=np.random.default_rng(0).integers(256, size=(12, 6, 6, 3), dtype=np.uint8))


def drawn(count, first=0, seed=0):
    batches = list(ImageBatches(POOL, 8, seed)(count, first).as_numpy_iterator())
    return [np.concatenate(part) for part in zip(*batches, strict=True)]


def test_each_epoch_has_every_row_once_with_its_label_in_a_new_order():
    images, labels, _ = drawn(3)
    number = {row.tobytes(): index for index, row in enumerate(POOL.rows)}
    epochs = np.reshape([number[image.tobytes()] for image in images], (2, 12))
    assert (np.sort(epochs) == np.arange(12)).all()
    assert (epochs[0] != epochs[1]).any()
    assert (labels == POOL.labels[epochs.ravel()]).all()


def test_a_batch_depends_on_the_seed_and_step_alone():
    whole, resumed, other = (drawn(4, first, seed) for first, seed in ((0, 0), (2, 0), (2, 1)))
    for expected, same, different in zip(whole, resumed, other, strict=True):
        assert (expected[16:] == same).all()
        assert (same != different).any()


def test_five_percent_of_a_class_is_held_out_within_limits():
    pool = numbered_set([3, 4, 600, 1300])
    kept, spared = pool.subset(~held_out(pool)), pool.subset(held_out(pool))
    assert dict(zip(spared.classes, spared.counts, strict=True)) == {"class1": 2, "class2": 30, "class3": 50}
    assert sorted([*kept.order, *spared.order]) == list(pool.order)


def test_an_epoch_takes_at_most_so_many_of_a_class_and_the_next_takes_others():
    pool = replace(numbered_set([20, 3, 4]), rows=np.arange(27, dtype=np.uint8).reshape(-1, 1, 1, 1))
    epochs = list(ImageBatches(pool, 11, 0, most_a_class=4)(2).as_numpy_iterator())
    for epoch in epochs:
        assert (np.bincount(epoch.labels).tolist(), len(np.unique(epoch.images))) == ([4, 3, 4], 11)
    assert set(epochs[0].images.ravel()) != set(epochs[1].images.ravel())


@pytest.mark.parametrize("channels", [1, 3])
def test_half_of_the_images_are_compressed_alike_for_any_number_of_workers(channels):
    pool = replace(POOL, rows=POOL.rows[..., :channels].copy())
    sharp, compressed = (ImageBatches(pool, 200, 0, jpeg_quality=quality) for quality in (0, 90))
    before, after = (next(batches(1).as_numpy_iterator()) for batches in (sharp, compressed))
    halves = [next(compressed(1, 0, part, 2).as_numpy_iterator()).images for part in (0, 1)]
    assert (np.concatenate(halves) == after.images).all()
    assert (before.key == after.key).all()
    assert (pool.rows == POOL.rows[..., :channels]).all()

    def quality_of(image, original):
        if (image == original).all():
            return 0
        for quality in range(90, 96):
            Image.fromarray(original.squeeze()).save(file := io.BytesIO(), "JPEG", quality=quality)
            if (np.asarray(Image.open(file)) == image.squeeze()).all():
                return quality

    qualities = list(map(quality_of, after.images, before.images))
    assert set(qualities) == {0, *range(90, 96)}
    assert 80 < qualities.count(0) < 120
