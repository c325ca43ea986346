"""Finds photos of one burst: the same view, shifted or a little nearer, as crops of one photo are too.

Two photos that only look alike, as under a fixed camera, match no better for being moved, and stay apart.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet

_SIDE, _PADDED = 32, (54, 54)
_ZOOMS = 0.92 ** np.arange(7)
_LEAST_OVERLAP, _LEAST_CORRELATION = 0.4, 0.72
_MOST_LEFT = 0.6  # of two photos' mismatch, once one has been moved
_NEIGHBOURS = 2


class _View:
    """A thumbnail's detail, without the broad shading that unrelated photos share."""

    def __init__(self, thumbnail: bytes) -> None:
        with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as image:
            grey = image.convert("F")
        planes = np.zeros((len(_ZOOMS), 3, _SIDE, _SIDE), np.float32)  # the detail, its square, and where it lies
        for plane, zoom in zip(planes, _ZOOMS, strict=True):
            width, height = (max(4, round(_SIDE * zoom * side / max(grey.size))) for side in grey.size)
            levels = np.asarray(grey.resize((width, height), Image.Resampling.BILINEAR))
            detail = levels - ndimage.gaussian_filter(levels, 2)
            plane[:, :height, :width] = detail, np.square(detail), np.ones_like(detail)
        self.detail, self.spectra = planes[0, 0], fft.rfft2(planes, _PADDED)


def _correlations(whole: _View, zoomed: _View) -> np.ndarray:
    """Correlates two sketches at each zoom and shift, where they overlap enough (Padfield, 2012), and else gives 0."""
    sums = fft.irfft2(whole.spectra[0, [0, 1, 2, 2]] * zoomed.spectra[:, [0, 2, 1, 2]].conj(), _PADDED)
    products, energy, other_energy, overlap = sums.swapaxes(0, 1)
    is_enough = overlap >= _LEAST_OVERLAP * overlap.max((1, 2), keepdims=True)
    noise = 0.05 * overlap + 1  # so that an even surface matches nothing
    return is_enough * products / np.sqrt((energy + noise) * (other_energy + noise))


def _left_after_a_slight_move(first: np.ndarray, second: np.ndarray) -> float:
    """Measures the difference that a slight move leaves.

    Less than a pixel of a shift or a zoom changes each pixel by its slope (Lucas and Kanade, 1981).
    """
    (down, across), (rows, columns) = np.gradient(first + second), np.indices(first.shape)
    slopes = np.stack([down, across, down * rows, across * columns], -1).reshape(-1, 4)
    difference = (first - second).ravel()
    left = difference - slopes @ np.linalg.lstsq(slopes, difference)[0]
    return float(left @ left / (difference @ difference + 1e-6))


def _is_one_view(first: _View, second: _View) -> bool:
    correlations = _correlations(first, second)
    unmoved, best = correlations[0, 0, 0], max(correlations.max(), _correlations(second, first).max())
    if best < _LEAST_CORRELATION:
        return False
    return 1 - best < _MOST_LEFT * (1 - unmoved) or _left_after_a_slight_move(first.detail, second.detail) < _MOST_LEFT


def _likely_pairs(photos: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs each photo of one class with the next, and with those whose features are nearest."""
    flat = rows[photos].reshape(len(photos), -1).astype(np.float32)
    squares, pairs = np.square(flat).sum(1), set()
    for place, row in enumerate(flat):
        nearest = np.argsort(squares - 2 * flat @ row)[: _NEIGHBOURS + 1]
        pairs |= {(min(place, other), max(place, other)) for other in (*nearest, max(place - 1, 0)) if other != place}
    return ((int(photos[first]), int(photos[second])) for first, second in sorted(pairs))


def with_bursts(
    copies: Mapping[int, int], thumbnails: Sequence[bytes], rows: np.ndarray, labels: np.ndarray
) -> dict[int, int]:
    """Adds to `copies`, for each later photo of a burst within a class, its first."""
    view = lru_cache(256)(lambda photo: _View(thumbnails[photo]))
    bursts, has_thumbnail = DisjointSet(range(len(labels))), np.array(list(map(bool, thumbnails)))
    for copy, original in copies.items():
        if labels[copy] == labels[original]:
            bursts.merge(copy, original)
    for label in np.unique(labels[has_thumbnail]):
        for first, second in _likely_pairs(np.flatnonzero(has_thumbnail & (labels == label)), rows):
            if not bursts.connected(first, second) and _is_one_view(view(first), view(second)):
                bursts.merge(first, second)
    firsts = {photo: min(burst) for burst in bursts.subsets() for photo in sorted(burst)[1:]}
    return dict(sorted((dict(copies) | firsts).items()))
