"""Finds photos of one burst: the same view, shifted or a little nearer, as crops of one photo are too.

Two photos that only look alike, as under a fixed camera, match no better for being moved, and stay apart.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet

_SIDE, _PADDED = 32, (54, 54)
_ZOOMS = 0.92 ** np.arange(7)
_LEAST_OVERLAP, _LEAST_CORRELATION = 0.4, 0.72
_MOST_LEFT = 0.6  # of two photos' mismatch, once one has been moved
_MOST_OF_COLOUR = 0.2  # the squared difference of the aligned photos, as a share of their variances
_LEAST_PEAK = 0.06  # by which the best match beats every other place
_NEIGHBOURS = 2


@cache
def _blurring(side: int) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), 2, axis=0)


def _blurred(levels: np.ndarray) -> np.ndarray:
    """Applies a Gaussian as two products, which on so few pixels is far quicker than a filter."""
    return _blurring(levels.shape[0]) @ levels @ _blurring(levels.shape[1]).T


class _View:
    """A thumbnail's detail, without the broad shading that unrelated photos share."""

    def __init__(self, thumbnail: bytes) -> None:
        with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as file:
            self._image = file.convert("RGB")
        grey = self._image.convert("F")
        planes = np.zeros((len(_ZOOMS), 3, _SIDE, _SIDE), np.float32)  # the detail, its square, and where it lies
        self.detail = np.zeros((_SIDE, _SIDE), np.float32)
        for zoom, plane in enumerate(planes):
            levels = self._resized(grey, zoom)
            height, width = levels.shape
            detail = levels - _blurred(levels)
            # Evened out, so that one strong edge, which any two fields or roads have, cannot make a match.
            evened = 10 * detail / np.sqrt(_blurred(np.square(detail)) + 1)
            plane[:, :height, :width] = evened, np.square(evened), np.ones_like(evened)
            if not zoom:
                self.detail[:height, :width] = detail
        self.spectra = fft.rfft2(planes, _PADDED)

    @staticmethod
    def _resized(image: Image.Image, zoom: int) -> np.ndarray:
        width, height = (max(4, round(_SIDE * _ZOOMS[zoom] * side / max(image.size))) for side in image.size)
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32)

    def colours(self, zoom: int) -> np.ndarray:
        return self._resized(self._image, zoom)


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


def _is_at_one_place(correlations: np.ndarray) -> bool:
    """Says whether the best match stands out. Two straight edges match anywhere along them."""
    _, down, across = np.unravel_index(correlations.argmax(), correlations.shape)
    elsewhere = np.roll(correlations, (3 - down, 3 - across), (1, 2))
    elsewhere[:, :7, :7] = 0
    return bool(correlations.max() - elsewhere.max() >= _LEAST_PEAK)


def _colours_agree(whole: _View, zoomed: _View, correlations: np.ndarray) -> bool:
    """Compares two photos' colours where they overlap at their best match, allowing for the exposure."""
    zoom, *place = np.unravel_index(correlations.argmax(), correlations.shape)
    down, across = ((int(shift) + side // 2) % side - side // 2 for shift, side in zip(place, _PADDED, strict=True))
    first = whole.colours(0)[max(down, 0) :, max(across, 0) :]
    second = zoomed.colours(int(zoom))[max(-down, 0) :, max(-across, 0) :]
    height, width, _ = np.minimum(first.shape, second.shape)
    first, second = first[:height, :width], second[:height, :width]
    if not first.size:
        return False
    second = second * (first.mean() + 1) / (second.mean() + 1)
    variances = first.var((0, 1)).mean() + second.var((0, 1)).mean()
    return bool(np.mean(np.square(first - second)) < _MOST_OF_COLOUR * variances)


def _is_one_view(first: _View, second: _View) -> bool:
    matches = [(first, second, _correlations(first, second)), (second, first, _correlations(second, first))]
    whole, zoomed, correlations = max(matches, key=lambda match: match[2].max())
    unmoved, best = correlations[0, 0, 0], correlations.max()
    if best < _LEAST_CORRELATION or not (
        _is_at_one_place(correlations) and _colours_agree(whole, zoomed, correlations)
    ):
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
