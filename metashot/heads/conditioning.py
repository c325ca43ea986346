"""Brings features of a very unusual offset or scale into the range that the heads were made for.

Several heads have a fixed penalty, rate or epsilon, and fall to chance outside it. Ordinary features stay as they are.
"""

from typing import Any, NamedTuple

import numpy as np

_MOST_OFFSET = 10.0  # the mean row's length, over the rows' distance from it; a ReLU's features have 1 to 3
_LEAST_SPREAD, _MOST_SPREAD, _USUAL_SPREAD = 1e-2, 1e5, 10.0  # of that distance
_SAMPLE_ROWS = 2_000


class Conditioning(NamedTuple):
    shift: np.ndarray  # [d], which is subtracted
    scale: float
    floor: float  # 0 for a head that takes square roots

    def __call__(self, rows: Any, maximum: Any = np.maximum) -> Any:
        """Applies it. For tensors, give TensorFlow's `maximum`."""
        return maximum((rows - self.shift) * np.float32(self.scale), np.float32(self.floor))

    def __str__(self) -> str:
        steps = ["shifted to remove their offset"] if self.shift.any() else []
        steps += [f"multiplied by {self.scale:.2g}"] if self.scale != 1 else []
        return f"the features were {' and '.join(steps)}, since the heads expect a usual range"


def conditioning_for(rows: np.ndarray, non_negative: bool = False) -> Conditioning | None:
    """Finds the conditioning from some features [n,d] that are no query's. None for ordinary ones, and for pixels."""
    if rows.ndim != 2:
        return None
    sample = np.asarray(rows[:: max(1, len(rows) // _SAMPLE_ROWS)], np.float64)
    mean = sample.mean(0)
    spread = float(np.sqrt(np.square(sample - mean).sum(1).mean()))
    is_offset = np.linalg.norm(mean) > _MOST_OFFSET * spread
    is_scaled = not _LEAST_SPREAD <= spread <= _MOST_SPREAD
    if not spread or not (is_offset or is_scaled):
        return None
    shift = np.zeros_like(mean)
    if is_offset:
        shift = sample.min(0) if non_negative else mean
    scale = _USUAL_SPREAD / spread if is_scaled else 1.0
    return Conditioning(shift.astype(np.float32), scale, 0.0 if non_negative else -np.inf)
