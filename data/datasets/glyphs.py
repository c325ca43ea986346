"""A data set that needs no network: a class is a character, drawn in the fonts that matplotlib ships."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from metashot.data.caveats import Caveat, Kind
from metashot.data.labelled import Dataset, LabelledSet
from metashot.data.source import Source
from metashot.data.spec import DataSpec

# No shape stands under two names (as Latin A and Greek Α would), which would leak it across splits.
CHARACTERS = {
    "train": "ABCDEFHJKLMNOPSTUVXZabdefhijmnqt12569ΓΘΛΞΠΣΦαβγδεζηθμπστБДИЛЦШЪЭЮ#$%+=?¶£«±÷",
    "val": "GRYgr37ΔΨλφЖЧ&¢×",
    "test": "QWky48ΩξψωЯЫЂ@§¥¿Þß½",
}
FONTS = (
    *(f"DejaVu{face}{style}" for face in ("Sans", "SansMono") for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
)
_DRAWINGS_A_FONT = 3
_CANVAS = 56
# Runs identify their data by this text, so a change to the drawings needs a new data set name.
_RECIPE = "glyphs 1"


def font_path(name: str) -> Path:
    import matplotlib  # it would slow every command's start

    return Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")


def _draw(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    left, top, right, bottom = font.getbbox(character)
    ImageDraw.Draw(canvas).text(((_CANVAS - left - right) / 2, (_CANVAS - top - bottom) / 2), character, 255, font)
    return canvas


def _distort(canvas: Image.Image, size: int, random: np.random.RandomState) -> np.ndarray:
    matrix = np.eye(2) + random.uniform(-0.12, 0.12, (2, 2))
    centre = np.full(2, _CANVAS / 2)
    shift = centre - matrix @ centre + random.uniform(-2, 2, 2)
    affine = np.column_stack([matrix, shift]).ravel().tolist()
    warped = canvas.transform(canvas.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return np.asarray(warped.resize((size, size), Image.Resampling.BILINEAR))


@lru_cache(maxsize=12)  # a process that trains and evaluates draws them once
def _drawings(characters: str, size: int) -> np.ndarray:
    fonts = [ImageFont.truetype(font_path(font), 42, layout_engine=ImageFont.Layout.BASIC) for font in FONTS]
    drawings = []
    for character in characters:
        random = np.random.RandomState(ord(character))  # NumPy keeps this generator's stream fixed
        for font in fonts:
            canvas = _draw(character, font)
            drawings += [_distort(canvas, size, random) for _ in range(_DRAWINGS_A_FONT)]
    return np.stack(drawings)[..., None]


def glyphs(name: str, size: int, as_features: bool) -> Dataset:
    """Draws images [size,size,1], light on dark; as features, the same pixels in one row, from 0 to 1."""
    splits = {}
    for split, characters in CHARACTERS.items():
        pixels = _drawings(characters, size).copy()
        rows = pixels.reshape(len(pixels), -1) / np.float32(255) if as_features else pixels
        counts = np.full(len(characters), len(FONTS) * _DRAWINGS_A_FONT)
        splits[split] = LabelledSet(rows, tuple(characters), counts, np.arange(len(rows)), f"glyphs' {split} split")
    caveats = [Caveat(Kind.NOT_STANDARD, "glyphs is a demonstration, not a benchmark")]
    return Dataset(name, splits, "characters drawn in matplotlib's fonts", caveats, f"{_RECIPE} {size} {as_features}")


@dataclass(frozen=True)
class Glyphs(Source):
    holds_images: bool
    image_size, channels, is_generated = 28, 1, True

    def standard_classes(self, split: str) -> list[str]:
        return list(CHARACTERS[split])

    def read(self, spec: DataSpec, folder: Path) -> Dataset:
        size = (spec.image_size or self.image_size) if self.holds_images else 14
        return glyphs(spec.name, size, as_features=not self.holds_images)
