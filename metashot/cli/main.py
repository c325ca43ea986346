"""Parses a command's flags, runs it, and turns a user's mistake into one message."""

import io
import signal
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags

from metashot.cli import (
    benchmark,
    cache,
    compare,
    embed,
    evaluate,
    inspect,
    predict,
    prepare,
    pretrain,
    reproduce,
    sweep,
    train,
)
from metashot.utils.console import each_note_once
from metashot.utils.errors import Interrupted, MetashotError, UserError, did_you_mean
from metashot.utils.flags import on_a_command_line
from metashot.utils.runtime import keep_freed_memory
from metashot.version import __version__

COMMANDS: dict[str, ModuleType] = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "pretrain": pretrain,
    "embed": embed,
    "prepare": prepare,
    "reproduce": reproduce,
    "compare": compare,
    "benchmark": benchmark,
    "sweep": sweep,
    "inspect": inspect,
    "cache": cache,
}


def _overview() -> str:
    listed = [f"  {name:<11}{(command.__doc__ or '').splitlines()[0]}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: metashot COMMAND [flags]", "", *listed, "", "metashot COMMAND --help lists its flags."])


def _help(name: str, values: flags.FlagValues) -> str:
    listed = [f"  {'--' + flag:<19}{values[flag].help.splitlines()[0].rstrip(';')}" for flag in values]
    usage = " ".join(filter(None, ["usage: metashot", name, getattr(COMMANDS[name], "ARGUMENTS", ""), "[flags]"]))
    return "\n".join([usage, "", (COMMANDS[name].__doc__ or "").strip(), "", *listed])


def _dispatch(arguments: Sequence[str]) -> int | None:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview())
        return None
    name, *rest = arguments
    if name == "--version":
        print(__version__)
        return None
    if name not in COMMANDS:
        raise UserError(f"There is no command {name!r}.{did_you_mean(name, COMMANDS)} --help lists them.")
    values = flags.FlagValues()
    COMMANDS[name].define_flags(values)
    if {"-h", "--help"} & set(rest):
        print(_help(name, values))
        return None
    try:
        named = values([name, *rest])[1:]
    except flags.UnrecognizedFlagError as error:
        nearest = did_you_mean(f"--{error.flagname}", [f"--{flag}" for flag in values])
        setting = " A setting is changed by --set=key=value." if "set" in values else ""
        raise UserError(f"There is no flag --{error.flagname}.{nearest}{setting} --help lists the flags.") from None
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.')}. --help describes the flags.") from None
    for flag in values:
        if values[flag].present > 1 and not isinstance(values[flag], flags.MultiFlag):
            joined = "with commas between its values" if isinstance(values[flag].value, list) else "with one value"
            raise UserError(f"--{flag} is given more than once. Give it once, {joined}.")
    if named and not hasattr(COMMANDS[name], "ARGUMENTS"):
        raise UserError(f"Unexpected argument {named[0]!r}. Write each flag as --name=value; --help lists them.")
    return COMMANDS[name].run(values, *named)


def _terminate(number: int, _: object) -> NoReturn:
    raise Interrupted(number)


@on_a_command_line()
@each_note_once()
def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default this process's, with all that has been registered.

    Returns the exit status: 1 for a mistake, 2 for skipped photos, and 128 plus the signal's number when stopped.
    """
    keep_freed_memory()
    warnings.filterwarnings("ignore", module="PIL")  # of large photos and damaged metadata, which we deal with
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a path need not be UTF-8
    previous = signal.signal(signal.SIGTERM, _terminate)  # so that a download, say, cleans up after itself
    try:
        return _dispatch(sys.argv[1:] if arguments is None else arguments) or 0
    except MetashotError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free disk space.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)
