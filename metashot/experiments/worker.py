"""Calls a function in a process of its own. TensorFlow keeps some memory of each run until its process ends."""

import importlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from metashot.utils.errors import DataError, UserError

Made = TypeVar("Made")


def apart(function: Callable[..., Made], *arguments: Any, **named: Any) -> Made:
    """It passes on a user's mistake, and a request to stop."""
    places = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, places))}
    command, call = [sys.executable, "-P", "-m", __name__], (function.__module__, function.__name__, arguments, named)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        try:
            answer = process.communicate(pickle.dumps(call))[0]
        except KeyboardInterrupt:
            process.send_signal(signal.SIGTERM)  # so that it saves
            process.communicate()
            raise
    if process.returncode or not answer:
        raise UserError(f"A run's process ended with the status {process.returncode}. It may have run out of memory.")
    made = pickle.loads(answer)  # from our own child, and no file
    if isinstance(made, Exception):
        raise made
    return made


def _serve() -> None:
    from metashot.cli.common import import_tensorflow_quietly
    from metashot.utils.runtime import keep_freed_memory

    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    keep_freed_memory()
    import_tensorflow_quietly()
    module, name, arguments, named = pickle.load(sys.stdin.buffer)
    try:
        made = getattr(importlib.import_module(module), name)(*arguments, **named)
    except (UserError, DataError, OSError) as error:
        made = error
    except KeyboardInterrupt:
        sys.exit(130)
    answers.write(pickle.dumps(made))


if __name__ == "__main__":
    _serve()
