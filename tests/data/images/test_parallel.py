import os

import pytest

from metashot.data.images import parallel
from metashot.utils.errors import DataError


def halved(number):
    if number % 100 == 99:
        raise DataError(f"{number} is odd")
    return number // 2, os.getpid()


@pytest.mark.parametrize(("count", "is_shared"), [(1_000, False), (1_600, True)])
def test_many_items_go_to_other_processes_and_come_back_in_order_with_their_errors(count, is_shared, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    found = list(parallel.in_processes(halved, range(count)))
    assert [str(one) if isinstance(one, DataError) else one[0] for one in found] == [
        f"{number} is odd" if number % 100 == 99 else number // 2 for number in range(count)
    ]
    assert (found[-2][1] != os.getpid()) == is_shared
