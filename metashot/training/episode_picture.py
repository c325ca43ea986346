"""One task as a picture: a row for each class, with its support images and its queries' predictions."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_TILE, _GAP, _CAPTION, _HEADER, _MARGIN = 56, 6, 15, 22, 58
_MOST_CLASSES, _MOST_SHOTS, _MOST_QUERIES = 20, 5, 15
_RIGHT, _WRONG = "#0072b2", "#d55e00"  # told apart with any colour vision


def draw_episode(
    support: np.ndarray, support_labels: np.ndarray, query: np.ndarray, query_labels: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    way, predicted = min(logits.shape[-1], _MOST_CLASSES), logits.argmax(-1)
    shots = min(np.bincount(support_labels).max(), _MOST_SHOTS)
    queries = min(np.bincount(query_labels).max(), _MOST_QUERIES)
    step, row_height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    queries_left = _MARGIN + shots * step + 3 * _GAP
    canvas = Image.new("RGB", (queries_left + max(queries, 5) * step, _HEADER + way * row_height), "white")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(12)

    def paste(pixels: np.ndarray, left: int, top: int) -> None:
        tile = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        canvas.paste(tile.resize((_TILE, _TILE), Image.Resampling.BILINEAR), (left, top))

    draw.text((_MARGIN, 3), "support", "black", font)
    title = f"queries and their predicted class: {np.sum(predicted == query_labels)} of {len(query)} right"
    draw.text((queries_left, 3), title, "black", font)
    for label in range(way):
        top = _HEADER + label * row_height
        draw.text((4, top + _TILE // 2), f"class {label}", "black", font, "lm")
        for column, pixels in enumerate(support[support_labels == label][:shots]):
            paste(pixels, _MARGIN + column * step, top)
        for column, row in enumerate(np.flatnonzero(query_labels == label)[:queries]):
            left, is_right = queries_left + column * step, predicted[row] == label
            paste(query[row], left, top)
            caption = (left, top + _TILE, left + _TILE - 1, top + _TILE + _CAPTION)
            draw.rectangle(caption, _RIGHT if is_right else _WRONG)
            text = f"{predicted[row]}" if is_right else f"{predicted[row]} wrong"
            draw.text((left + _TILE // 2, top + _TILE + _CAPTION // 2 + 1), text, "white", font, "mm")
    return np.asarray(canvas)
