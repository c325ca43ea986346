"""What some tests need from outside the repository."""

import os
from pathlib import Path

import pytest

_DATA_ROOT = os.environ.get("METASHOT_DATA")  # read now, since the tests themselves run without it


def lacking(reason):
    """Skips the test; but in CI, which installs all that the tests need, fails it."""
    if os.environ.get("METASHOT_TEST_EVERYTHING"):
        pytest.fail(reason)
    pytest.skip(reason)


def real_data(name):
    if not _DATA_ROOT or not Path(_DATA_ROOT, name).is_dir():
        pytest.skip(f"needs {name}/ in METASHOT_DATA")
    return Path(_DATA_ROOT, name)
