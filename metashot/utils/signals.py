"""Keeps SIGTERM and Ctrl-C away from work that must not stop halfway."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _can_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list of signals received so far."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if _can_set_handlers() else ()
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def starting_processes() -> Iterator[None]:
    """Holds signals back.

    A pool that is interrupted as it starts may hang. So SIGTERM waits, and Ctrl-C is ignored for that moment. The new
    processes go on ignoring Ctrl-C, which leaves it to this one to stop them.
    """
    with deferred_signals() as received:
        if _can_set_handlers():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        yield
    for number in received:
        signal.raise_signal(number)
