"""Gets sound pixels out of files whose metadata or ending makes Pillow give up."""

import hashlib
import io
import re
import struct
import zlib
from typing import NamedTuple

from PIL import Image

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_END = b"\xff\xd9"
_NOISE = hashlib.shake_128().digest(256).replace(b"\xff", b"")
# Something to decode wherever a decoder looks for more: at once, or after any restart marker.
_MORE_DATA = _NOISE + b"".join(bytes([0xFF, 0xD0 + number]) + _NOISE for number in range(8))


def _bare_png(content: bytes) -> bytes:
    kept, start = [PNG], len(PNG)
    while start + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        chunk = content[start : (start := start + length + 12)]
        is_sound = zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]
        if kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND") or (kind in (b"tRNS", b"eXIf") and is_sound):
            kept.append(chunk)
    return b"".join(kept)


class _JpegParts(NamedTuple):
    segments: bytes  # those that decoding needs
    exif: bytes
    scans: bytes  # all from the first on
    has_one_scan: bool


def _jpeg_parts(content: bytes) -> _JpegParts:
    """Splits a JPEG into the parts that decoding it needs."""
    needed, exif, start, is_sequential = [content[:2]], b"", 2, False
    while found := re.compile(b"\xff[^\xff\x00]").search(content, start):
        marker, start = content[found.end() - 1], found.start()
        if marker == 0xDA:
            return _JpegParts(b"".join(needed), exif, content[start:], is_sequential)
        segment = content[start : (start := start + 2 + int.from_bytes(content[start + 2 : start + 4]))]
        is_sequential |= marker in (0xC0, 0xC1)
        if segment[4:10] == b"Exif\0\0":
            exif = exif or segment[4:]
        elif marker < 0xE0 or (segment[4:9] == b"Adobe" and len(segment) >= 16):  # Adobe's names the colour space
            needed.append(segment)
    raise ValueError("image file is truncated")


def _loaded(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG"))
    if image.width * image.height > (Image.MAX_IMAGE_PIXELS or 2**32):
        raise Image.DecompressionBombError
    image.load()
    return image


def whole_jpeg(content: bytes) -> Image.Image:
    """Decodes a JPEG that lacks no row.

    A decoder makes up the rows that a JPEG lacks. It lacks none if what follows its data changes no pixel.
    """
    head, exif, scans, is_sequential = _jpeg_parts(content)
    if is_sequential:
        end = re.compile(b"\xff[^\x00\xd0-\xd7]").search(scans, 2 + int.from_bytes(scans[2:4]))
        data = head + scans[: end.start() if end else None]
        image = _loaded(data + _END)
        if image.tobytes() != _loaded(data + _MORE_DATA + _END).tobytes():
            raise ValueError("image file is truncated")
    else:
        image = _loaded(head + scans)
    image.info["exif"] = exif
    return image


def may_lack_rows(image: Image.Image) -> bool:
    """Says whether an image ends in an even grey, as made-up rows are."""
    return image.format in ("JPEG", "MPO") and image.getpixel((image.width - 1, image.height - 1)) in (128, (128,) * 3)


def salvaged(content: bytes) -> Image.Image:
    return whole_jpeg(content) if content.startswith(JPEG) else _loaded(_bare_png(content))
