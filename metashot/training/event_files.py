"""Small event files that are written whole, for what TensorFlow's writer cannot replace or cannot say."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from metashot.utils.files import replace_atomically

PREFIX = "events.out.tfevents."
# TensorBoard reads a folder's files by name, and keeps the first settings that it meets.
SETTINGS = f"{PREFIX}0000000000.settings"


def _write(path: Path, events: Iterable[Event]) -> None:
    with replace_atomically(path) as file:
        writer = RecordWriter(file)
        for event in (Event(file_version="brain.Event:2"), *events):
            event.wall_time = time.time()
            writer.write(event.SerializeToString())


def write_settings(
    folder: Path,
    name: str,
    settings: Mapping[str, object],
    texts: Mapping[str, str] | None = None,
    scalars: Mapping[str, float] | None = None,
) -> None:
    """Writes a folder's row of the HParams page, in place of any earlier one."""
    stated = {setting: "none" if value is None else value for setting, value in settings.items()}
    summaries = [
        hparams.hparams_pb(stated, trial_id=name),
        *(text_pb(tag, text) for tag, text in (texts or {}).items()),
        *(scalar_pb(tag, value) for tag, value in (scalars or {}).items()),
    ]
    _write(folder / SETTINGS, [Event(summary=Summary.FromString(summary.SerializeToString())) for summary in summaries])


def write_restart(folder: Path, step: int) -> None:
    """Has TensorBoard forget what a killed run wrote after `step`. Its fast loader does so by itself."""
    start = Event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
    # The loader takes a folder's first start for the run's beginning. The name sorts before the next writer's.
    _write(folder / f"{PREFIX}{int(time.time())}-restart", [start, start])
