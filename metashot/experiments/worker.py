"""Calls a function in a process of its own. TensorFlow keeps some memory of each run until its process ends."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from metashot.utils.errors import UserError
from metashot.utils.flags import on_a_command_line
from metashot.utils.runtime import import_tensorflow_quietly, keep_freed_memory
from metashot.utils.signals import starting_processes

Made = TypeVar("Made")


def _prepare_process() -> None:
    keep_freed_memory()
    import_tensorflow_quietly()


def _as_for_a_command(function: Callable[..., Made], *arguments: Any, **named: Any) -> Made:
    with on_a_command_line():
        return function(*arguments, **named)


def run_in_subprocess(function: Callable[..., Made], *arguments: Any, **named: Any) -> Made:
    """Calls a function in a new process, and passes on a user's mistake and a request to stop.

    The process imports the user's script again.
    """
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process) as pool:
        try:
            with starting_processes():
                answer = pool.submit(_as_for_a_command, function, *arguments, **named)
            return answer.result()
        except KeyboardInterrupt:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()  # a run saves first, and leaving the pool waits for that
            raise
        except BrokenProcessPool:
            raise UserError("A run's process ended without an answer. It may have run out of memory.") from None
