"""What a long run says after its first steps: its time, how it differs from its paper, and any shorter way."""

import statistics
from dataclasses import asdict

from metashot.evaluation.papers import published, trained_otherwise
from metashot.presets.catalogue import role_of
from metashot.runs.checkpoint import Run
from metashot.utils.console import say
from metashot.utils.flags import Flag
from metashot.utils.text import duration_in_words

_LONG_SECONDS = 1_200
_TIMED_SECONDS = 3
_LEAST_STEPS = 2


def _differences(run: Run) -> list[str]:
    paper = published(run.preset)
    if not paper:
        return []
    steps = run.settings.steps
    reasons = [*run.data["caveats"], *(caveat.text for caveat in run.shortfall(steps))]
    reasons += trained_otherwise(run.preset, asdict(run.settings), run.data, steps, paper.settings)
    if not reasons:
        return [f"It has the data, budget and protocol of {paper.table.source}."]
    return [f"It differs from {paper.table.source}:", *(f"  - {reason}" for reason in reasons)]


class Forecast:
    def __init__(self, run: Run, is_on_a_cpu: bool) -> None:
        self._run = run
        self._is_on_a_cpu = is_on_a_cpu
        self._has_compiled = False
        self._seconds: list[float] = []  # of each timed step
        self._has_spoken = False

    def hear(self, step: int, seconds: list[float]) -> None:
        """Takes the seconds of each step of one call, which ended at `step`."""
        if self._has_spoken or not self._has_compiled:
            self._has_compiled = True
            return
        self._seconds += seconds
        if len(self._seconds) >= _LEAST_STEPS and sum(self._seconds) >= _TIMED_SECONDS:
            self._has_spoken = True
            left = statistics.median(self._seconds) * (self._run.settings.steps - step)
            if left >= _LONG_SECONDS:
                say("\n".join(self._lines(left)))

    def _lines(self, seconds: float) -> list[str]:
        lines = [f"This run will take about {duration_in_words(seconds)} here, and validating adds to that."]
        lines += _differences(self._run)
        shorter = role_of(self._run.preset).on_a_cpu
        if shorter and self._is_on_a_cpu:
            lines.append(f"For a CPU there is {Flag('config', shorter)}, which is far shorter.")
        return [*lines, "Ctrl-C saves the run, and the same command resumes it."]
