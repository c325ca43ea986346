import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance

import metashot
from metashot.models import augmentation
from metashot.models.augmentation import Augmentation
from tests.helpers import latest

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(4, 60, 12, 12, 3), dtype=np.uint8)
KEYS = RANDOM.integers(2**32, size=(4, 2), dtype=np.uint32)
EVERYTHING = Augmentation(shift=1, flip=True, crop_area=0.4, jitter=0.3)


def augmented(augment, images=IMAGES, keys=KEYS):
    return augment(tf.constant(images), tf.constant(keys)).numpy()


def test_every_shift_and_mirror_occurs_with_reflected_edges():
    seen = set()
    changed = augmented(Augmentation(shift=1, flip=True))
    for image, plain in zip(np.concatenate(changed), np.concatenate(IMAGES), strict=True):
        padded = np.pad(plain, [(1, 1), (1, 1), (0, 0)], "reflect")
        (how,) = [
            (top, left, step)
            for top, left in np.ndindex(3, 3)
            for step in (1, -1)
            if (image[:, ::step] == padded[top : top + 12, left : left + 12]).all()
        ]
        seen.add(how)
    assert len(seen) == 18


@pytest.mark.parametrize("size", [6, 12, 20])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_crop_and_its_colours_are_those_of_pillow(size, channels, monkeypatch):
    monkeypatch.setattr(augmentation, "uniform", lambda _, shape: tf.fill(list(shape), 0.75))
    pixels = IMAGES[:1, :1, ..., :channels]
    ours = augmented(Augmentation(crop_area=0.4, jitter=0.3, crop_size=size), pixels, KEYS[:1])
    lengths = 12 * np.sqrt(0.55 * (4 / 3) ** np.array([0.5, -0.5]))
    corner = 0.75 * (12 - lengths)
    image = Image.fromarray(pixels.squeeze()).resize((size, size), Image.BILINEAR, (*corner, *(corner + lengths)))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(1.15)
    assert np.abs(ours.squeeze().astype(int) - image).max() <= 4  # Pillow rounds down after each change


def test_crops_keep_from_the_least_area_to_all():
    ramps = np.stack([*np.meshgrid(*2 * [np.arange(0, 240, 4)]), np.zeros((60, 60))], -1).astype(np.uint8)
    crops = augmented(Augmentation(crop_area=0.4), np.tile(ramps, (4, 60, 1, 1, 1)))
    areas = np.prod(np.ptp(crops[..., :2], (2, 3)) / 236, -1)
    assert 0.38 < areas.min() < 0.44
    assert areas.max() > 0.9


def test_a_tasks_images_depend_on_its_key_alone_also_when_compiled():
    whole = augmented(EVERYTHING)
    assert (augmented(EVERYTHING, IMAGES[2:], KEYS[2:]) == whole[2:]).all()
    assert (augmented(EVERYTHING, IMAGES[2:], KEYS[:2]) != whole[2:]).mean() > 0.9
    assert np.abs(augmented(tf.function(EVERYTHING.__call__)).astype(int) - whole).max() <= 1


@pytest.mark.usefixtures("eagerly")
def test_meta_training_learns_from_the_augmented_images(tmp_path):
    small = {"filters": 4, "image_size": 16, "way": 2, "query": 2, "batch_size": 1, "validation_tasks": 2}
    plain, shifted = (
        latest(metashot.train("aml_glyphs", workdir=tmp_path / str(shift), steps=1, settings=small | {"shift": shift}))
        for shift in (0, 2)
    )
    gradient = "optimizer/mean/network/convnet/block1/kernel"
    assert not np.allclose(plain.arrays[gradient], shifted.arrays[gradient], rtol=0.1)


def test_fixed_features_refuse_augmentation(refused, tmp_path):
    message = refused("train", "--config=awgim_glyphs", "--set=flip=true", f"--workdir={tmp_path}")
    assert "flip=True would have no effect: it trains on fixed features" in message


def test_half_of_the_images_are_turned_and_each_turn_is_named():
    images, keys = (
        IMAGES.reshape(-1, 12, 12, 3),
        np.random.default_rng(1).integers(2**32, size=(240, 2), dtype=np.uint32),
    )
    turned, turns = augmentation.quarter_turned(tf.constant(images), tf.constant(keys))
    assert (turned.numpy() == np.stack(list(map(np.rot90, images, turns.numpy())))).all()
    assert np.abs(np.bincount(turns) - [120, 40, 40, 40]).max() < 18
