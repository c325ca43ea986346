import os
import signal

import pytest

from metashot.data.pixels import parallel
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


def test_ctrl_c_is_left_to_the_first_process(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        handlers = list(parallel.in_processes(lambda _: signal.getsignal(signal.SIGINT), range(1_600)))
        assert set(handlers[1_000:]) == {signal.SIG_IGN}
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_sigterm_waits_until_the_processes_have_started(monkeypatch):
    events = []

    def items():
        yield from range(1_300)  # the next is first asked for as the processes start
        signal.raise_signal(signal.SIGTERM)
        events.append("went on")

    monkeypatch.setattr(parallel, "cores", lambda: 2)
    before = signal.signal(signal.SIGTERM, lambda *_: events.append("handled"))
    try:
        list(parallel.in_processes(halved, items()))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert events == ["went on", "handled"]
