import contextlib
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metashot import DataError
from metashot.data import safe_pickle
from metashot.data.safe_pickle import load_pickle
from tests.helpers import feature_content


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def reload(content, tmp_path):
    (tmp_path / "file.pkl").write_bytes(pickle.dumps(content))
    return load_pickle(tmp_path / "file.pkl")


def test_code_is_not_run(tmp_path):
    with pytest.raises(DataError, match=r"file\.pkl asks for .*mkdir.* could run code"):
        reload({"keys": np.array([Calls(os.mkdir, (str(tmp_path / "ran"),))])}, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_bytes_cannot_become_objects(tmp_path):
    reconstruct, arguments, _ = np.zeros(1).__reduce__()
    flagless = Calls(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    for forged in (
        Calls(np.ndarray, ((1,), "O", bytes(8))),
        Calls(reconstruct, arguments, (1, (8,), flagless, False, bytes(8))),
        Calls(reconstruct, arguments, (1, (1000,), np.dtype(object), False, [1])),
    ):
        with pytest.raises(DataError):
            reload(forged, tmp_path)


def test_a_file_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(safe_pickle, "MAX_BYTES", 10)
    with pytest.raises(DataError, match="past the limit"):
        reload(np.zeros(3), tmp_path)


@settings(max_examples=200)
@given(place=st.integers(0, 450), byte=st.integers(0, 255))
def test_any_damage_is_a_data_error(tmp_path_factory, place, byte):
    content = bytearray(pickle.dumps(feature_content("val", counts=(1, 1), width=2), 3))
    content[place] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.pkl"
    path.write_bytes(content[:-1])
    with contextlib.suppress(DataError):  # the changed byte may itself end the pickle
        load_pickle(path)
        assert byte == ord(".")
