"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_SECONDS_IN_SILENCE = 1.5
_noted = ContextVar[set[str]]("noted")


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def waiting(work: str, at_once: bool = False) -> Iterator[None]:
    """Names the work once it has taken a moment. On a terminal, the line goes away when the work is done."""

    def show() -> None:
        line = shown.enter_context(tqdm(desc=work, bar_format="{desc}…", leave=False, disable=None, nrows=24))
        if line.disable:
            say(f"{work}…")

    with ExitStack() as shown:
        timer = threading.Timer(0 if at_once else _SECONDS_IN_SILENCE, show)
        timer.start()
        if at_once:
            timer.join()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


class ProgressDisplay:
    def __init__(self, first: int, last: int) -> None:
        self._first, self._last = first, last
        # A terminal that reports no rows, as some containers have, would otherwise hide the bar.
        self._bar = tqdm(initial=first, total=last, unit="step", disable=None, nrows=24, smoothing=0.05)
        self._line_step, self._line_time = first, time.monotonic()

    def advance(self, step: int, status: str) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(step - self._bar.n)
            return
        elapsed = time.monotonic() - self._line_time
        if self._line_step == self._first:  # it includes compiling, so it says nothing of the rate
            say(f"step {step}/{self._last}: {status}")
        elif elapsed >= _SECONDS_BETWEEN_LINES or step == self._last:
            rate = (step - self._line_step) / elapsed
            left = tqdm.format_interval((self._last - step) / rate)
            say(f"step {step}/{self._last}: {status}, {rate:.2f} steps/s, {left} left")
        else:
            return
        self._line_step, self._line_time = step, time.monotonic()

    def close(self) -> None:
        self._bar.close()


@contextmanager
def each_note_once() -> Iterator[None]:
    """Says each note once, since a command that makes a table reads the same data for every cell."""
    token = _noted.set(set())
    try:
        yield
    finally:
        _noted.reset(token)


def note(message: str) -> None:
    noted = _noted.get(set())
    if message not in noted:
        noted.add(message)
        print(f"Note: {message}", file=sys.stderr, flush=True)
