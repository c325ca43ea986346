import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from metashot import DataError
from metashot.data.pixels import decoding
from metashot.data.pixels.decoding import Picture, PixelFormat, decode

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


def deep(factor, dtype, file_format="TIFF", **options):
    return pixels(Image.fromarray((np.asarray(GREY) * np.float64(factor)).astype(dtype)), file_format, **options)


def decoded(content):
    return decode(Picture("photo.jpg", content), PixelFormat(20, 3)).astype(int)


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def with_tag(samples, tag, old, new):
    """A TIFF with a tag that Pillow would not write."""
    entry = struct.Struct("<HHIH").pack
    content = saved(Image.fromarray(samples), "TIFF")
    assert entry(tag, 3, 1, old) in content
    return decoded(content.replace(entry(tag, 3, 1, old), entry(tag, 3, 1, new)))


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def deep_png(samples, *chunks):
    header = struct.pack(">IIBBBBB", 64, 48, 16, 2 * (samples.ndim == 3), 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return decoded(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + b"".join(chunks) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def clear_in_16_bits(image):
    samples = np.asarray(image).astype(int) * 257
    samples[:16] = 1234
    return deep_png(samples, chunk(b"tRNS", struct.pack(">H", 1234) * len(image.getbands())))


def with_inserted(file_format, place, inserted, image=COLOUR):
    content = saved(image, file_format, quality=95)
    return decoded(content[:place] + inserted + content[place:])


def mistyped_exif():
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0)
    entries += struct.pack("<HHI4s", 283, 2, 4, b"big")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    return pixels(COLOUR.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)


TRAILER = b"\0\0SEFH" + np.random.default_rng(1).bytes(5000)
WIDE = np.asarray(GREY).astype(np.uint32)
# How to save it, the clean image that it must equal, and by how much a lossy format may miss on average.
SAVED = {
    "grey": (lambda: pixels(GREY), GREY, 0),
    "16-bit PNG": (lambda: sixteen_bits("<u2", "PNG"), GREY, 0),
    "big-endian 16-bit TIFF": (lambda: sixteen_bits(">u2", "TIFF"), GREY, 0),
    "12 bits in 16": (lambda: deep(16, "<u2"), GREY, 0),
    "12 bits in 16, in colour": (lambda: deep_png(np.asarray(COLOUR).astype(int) << 4), COLOUR, 0),
    "16 bits in 32": (lambda: deep(257, "<i4"), GREY, 0),
    "signed 32 bits": (lambda: deep(2**23, "<i4"), GREY, 0),
    "unsigned 32 bits": (lambda: with_tag((WIDE << 24).view(np.int32), 339, 2, 1), GREY, 0),
    "floating-point": (lambda: deep(1 / 255, "<f4"), GREY, 0),
    "white is zero": (lambda: with_tag(255 - np.asarray(GREY), 262, 1, 0), GREY, 0),
    "white is zero, in 16 bits": (lambda: with_tag(np.uint16(65535 - 257 * WIDE), 262, 1, 0), GREY, 0),
    "transparent 16-bit grey": (lambda: clear_in_16_bits(GREY), GREY, 0),
    "transparent 16-bit colour": (lambda: clear_in_16_bits(COLOUR), COLOUR, 0),
    "mistyped EXIF": (mistyped_exif, COLOUR, 3),
    "EXIF of junk": (lambda: pixels(COLOUR, exif=b"Exif\0\0junk"), COLOUR, 0),
    "outsized text": (
        lambda: with_inserted("PNG", 33, chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2**23)))),
        COLOUR,
        0,
    ),
    "a damaged comment": (lambda: with_inserted("PNG", 33, chunk(b"tEXt", b"a\0b")[:-1] + b"?"), COLOUR, 0),
    "a damaged JPEG segment": (lambda: with_inserted("JPEG", 2, b"\xff\xe0\0\x06JFIF"), COLOUR, 3),
    "a trailer for an end": (lambda: decoded(saved(COLOUR, "JPEG", quality=95)[:-2] + TRAILER), COLOUR, 3),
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


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
@pytest.mark.parametrize("ending", [b"", b"\0\0SEFH\xff\xc8"])
def test_a_jpeg_that_lacks_rows_is_refused(options, ending):
    content = saved(
        Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)), "JPEG", **options
    )
    end = content.index(b"\xff\xd1") if "restart_marker_rows" in options else len(content) * 2 // 3
    with pytest.raises(DataError, match=r"truncated|broken"):
        decoded(content[:end] + ending)


def test_pixels_whose_range_is_unknown_are_refused_in_plain_words():
    for factor, dtype, cause in ((3.0, "<f4", "floating-point and not from 0 to 1"), (-1, "<i4", "negative pixels")):
        with pytest.raises(DataError, match=cause):
            deep(factor, dtype)
