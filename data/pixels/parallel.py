"""Reading many pictures on every core."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from metashot.utils.errors import DataError
from metashot.utils.runtime import cores
from metashot.utils.signals import starting_processes

Item = TypeVar("Item")
Made = TypeVar("Made")
_MOST_WORKERS, _JOBS_AT_ONCE = 16, 32
_ITEMS_FOR_A_THREAD, _ITEMS_FOR_A_PROCESS = 10, 250
_ITEMS_BEFORE_PROCESSES = 1_000  # which take a second to start


def _attempts(read: Callable[[Item], Made], job: list[Item]) -> list[Made | DataError]:
    made: list[Made | DataError] = []
    for item in job:
        try:
            made.append(read(item))
        except DataError as error:
            made.append(DataError(str(error)))  # without the traceback, which holds the image
    return made


def _attempts_in_a_process(read: Callable[[Item], Made], job: list[Item]) -> list[Made | DataError]:
    warnings.filterwarnings("ignore", module="PIL")  # as the commands do
    return _attempts(read, job)


def _jobs(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def in_threads(read: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made | DataError]:
    """Yields what `read` returns or raises for each, in order. It reads a bounded number ahead."""
    with ThreadPoolExecutor(min(cores(), _MOST_WORKERS)) as pool:
        for wave in _jobs(_jobs(items, _ITEMS_FOR_A_THREAD), _JOBS_AT_ONCE):
            yield from chain.from_iterable(pool.map(partial(_attempts, read), wave))


def in_processes(read: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made | DataError]:
    """Works as `in_threads` does, but in processes.

    Most of a small image's time is Python's, which threads cannot share.
    """
    remaining = iter(items)
    yield from in_threads(read, islice(remaining, _ITEMS_BEFORE_PROCESSES))
    jobs = _jobs(remaining, _ITEMS_FOR_A_PROCESS)
    if first := next(jobs, None):
        from joblib import Parallel, delayed

        parallel = Parallel(min(cores(), _MOST_WORKERS), return_as="generator", batch_size=1, max_nbytes=None)
        calls = (delayed(_attempts_in_a_process)(read, job) for job in chain([first], jobs))
        with starting_processes():
            made = parallel(calls)
        try:
            yield from chain.from_iterable(made)
        except BrokenExecutor:
            raise DataError(
                "A process that was decoding images died, most likely because memory ran out. Free some memory, or "
                "shrink the largest images, and run the same command again."
            ) from None
