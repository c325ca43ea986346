from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
VECTORS = ROOT / "tests" / "vectors"


def assert_close(actual, expected, tolerance, name=""):
    """Within `tolerance` of the expected tensor's largest value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape, name
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), err_msg=name)
