import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from metashot import DataError
from metashot.data.images import decoding
from metashot.data.images.decoding import Picture, PixelFormat, decode

_BLOCKS = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
_BLOCKS[0] = 255
COLOUR = Image.fromarray(_BLOCKS.repeat(16, 0).repeat(16, 1))
GREY = COLOUR.convert("L")


def pixels(image, file_format="PNG", name="photo.JPG", channels=3, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return decode(Picture(name, file.getvalue()), PixelFormat(20, channels)).astype(int)


def rotated(**options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return pixels(COLOUR.transpose(Image.Transpose.ROTATE_90), exif=exif, **options)


def with_clear_top(mode):
    layers = np.array(COLOUR.convert("RGBA"))
    layers[:16] = 0
    image = Image.fromarray(layers)
    if mode == "P":
        palette, indices = np.unique(layers.reshape(-1, 4), axis=0, return_inverse=True)
        image = Image.fromarray(indices.reshape(48, 64).astype(np.uint8))
        image.putpalette(palette.tobytes(), "RGBA")
    return pixels(image.convert(mode))


def sixteen_bits(dtype, file_format):
    return pixels(Image.fromarray((np.asarray(GREY).astype(int) * 257).astype(dtype)), file_format)


# How to save it, the clean image that it must equal, and by how much a lossy format may miss on average.
SAVED = {
    "grey": (lambda: pixels(GREY), GREY, 0),
    "16-bit PNG": (lambda: sixteen_bits("<u2", "PNG"), GREY, 0),
    "big-endian 16-bit TIFF": (lambda: sixteen_bits(">u2", "TIFF"), GREY, 0),
    "CMYK TIFF": (lambda: pixels(COLOUR.convert("CMYK"), "TIFF"), COLOUR, 0),
    "CMYK JPEG": (lambda: pixels(COLOUR.convert("CMYK"), "JPEG", quality=95), COLOUR, 1),
    "palette": (lambda: pixels(COLOUR.quantize(), "GIF"), COLOUR, 0),
    "transparent": (lambda: with_clear_top("RGBA"), COLOUR, 0),
    "transparent grey": (lambda: with_clear_top("LA"), GREY, 0),
    "transparent palette": (lambda: with_clear_top("P"), COLOUR, 0),
    "rotated PNG": (rotated, COLOUR, 0),
    "rotated TIFF": (lambda: rotated(file_format="TIFF"), COLOUR, 0),
    "rotated JPEG": (lambda: rotated(file_format="JPEG", quality=95), COLOUR, 3),
    "a phone's JPEG of two frames": (lambda: pixels(COLOUR, "MPO", save_all=True, append_images=[GREY]), COLOUR, 4),
    "WebP": (lambda: pixels(COLOUR, "WEBP", lossless=True), COLOUR, 0),
    "HEIC": (lambda: pixels(COLOUR, "HEIF", quality=95), COLOUR, 4),
    "no extension": (lambda: pixels(COLOUR, name="photo"), COLOUR, 0),
}


@pytest.mark.parametrize("form", SAVED)
def test_an_image_as_people_save_it_equals_the_clean_one(form):
    save, clean, tolerance = SAVED[form]
    expected = np.asarray(clean.convert("RGB").resize((20, 20), Image.Resampling.LANCZOS))
    assert np.abs(save() - expected).mean() <= tolerance


def test_one_bit_drawings_are_antialiased():
    assert len(np.unique(pixels(GREY.point(lambda level: 255 * (level > 128)).convert("1"), channels=1))) > 10


def test_a_stray_file_is_skipped_but_a_broken_image_is_named():
    assert decode(Picture("Thumbs.db", b"junk"), PixelFormat(20, 3)) is None
    with pytest.raises(DataError, match=r"cat\.JPG \(not an image\)"):
        decode(Picture("cat.JPG", b""), PixelFormat(20, 3))


def test_an_image_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    with pytest.raises(DataError, match="64×48 is past the limit"):
        pixels(COLOUR)
