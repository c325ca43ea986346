"""What TensorBoard shows."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tensorflow as tf

from metashot.data.episodes import Episodes
from metashot.methods.base import Inspection
from metashot.runs.checkpoint import Run
from metashot.training.episode_picture import draw_episode
from metashot.training.event_files import write_restart, write_settings
from metashot.utils.errors import UserError


class Board:
    def __init__(self, folder: Path, run: Run, step: int) -> None:
        """Opens a run's events, to go on after `step`."""
        self._folder = folder
        # Indenting makes it a Markdown code block, in which names and paths stay text.
        text = textwrap.indent(json.dumps(run.to_json(), indent=2), "    ")
        with self._explaining_failure():
            if folder.exists():
                write_restart(folder, step)
            settings = {"preset": run.preset, **asdict(run.settings)}
            write_settings(folder, str(folder.absolute()), settings, {"settings": text})
            self._writer = tf.summary.create_file_writer(str(folder))

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError:
            raise UserError(
                f"Could not write TensorBoard's events to {self._folder}; the disk may be full. The last checkpoint "
                "is intact. Free some disk space, then run the same command again."
            ) from None

    @contextmanager
    def at(self, step: int) -> Iterator[None]:
        with self._explaining_failure(), self._writer.as_default(step):
            yield
            self._writer.flush()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        with self.at(step):
            for tag, value in values.items():
                tf.summary.scalar(tag, value)

    def inspection(self, step: int, episodes: Episodes, seen: list[Inspection], learned: Mapping[str, Any]) -> None:
        """Writes what was seen. `episodes` holds the first of the tasks that were `seen`."""
        self.scalars(step, {tag: tf.reduce_mean([one.scalars[tag] for one in seen]) for tag in seen[0].scalars})
        probes = {tag: tf.stack([one.histograms[tag] for one in seen]) for tag in seen[0].histograms}
        with self.at(step):
            for tag, values in (probes | dict(learned)).items():
                tf.summary.histogram(tag, tf.convert_to_tensor(values))
            if episodes.support.shape.rank == 5:  # images, not features
                first_task = (part[0].numpy() for part in (*episodes[:4], seen[0].logits))
                tf.summary.image("episode", draw_episode(*first_task)[None])

    def close(self) -> None:
        with suppress(tf.errors.OpError):  # every write was flushed, and any failure reported, in `at`
            self._writer.close()
