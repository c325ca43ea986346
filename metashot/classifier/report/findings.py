"""All that one `metashot predict` has found, and its file for programs: `--summary`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from metashot.classifier.fit.estimate import Estimate
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.report.labelling import Tally

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Findings:
    fitted: Fitted
    labelled: Tally | None = None  # the queries
    tested: Tally | None = None

    @cached_property
    def estimate(self) -> Estimate | None:
        """The estimate for the queries; or else for the unlabelled test photos; or else for the support's like."""
        at_hand = next((tally.judged for tally in (self.labelled, self.tested) if tally and tally.judged), [])
        return self.fitted.estimate(at_hand)

    @property
    def estimated_photos(self) -> str:
        """The photos that the estimate is for: `query`, `test` or `support`."""
        if self.labelled and self.labelled.judged:
            return "query"
        return "test" if self.tested and self.tested.judged else "support"

    @property
    def unreadable(self) -> list[str]:
        return [problem for tally in (self.tested, self.labelled) if tally for problem in tally.unreadable]

    def _test(self) -> dict[str, Any] | None:
        if not (self.tested and (score := self.tested.score)):
            return None
        low, high = score.interval
        counts = {"photos": score.photos, "right": score.correct, "wrong": score.wrong, "set_aside": score.set_aside}
        return {"accuracy": score.accuracy, "low": low, "high": high, **counts}

    def _rejection(self) -> dict[str, Any] | None:
        if not self.fitted.rejection:
            return None
        measured = 100 * self.tested.rejected / len(self.tested.judged) if self.tested and self.tested.judged else None
        return {"expected_loss": 100 * self.fitted.rejection.expected[0], "measured_loss": measured}

    def to_json(self, notes: list[str]) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "estimate": self.estimate and {**self.estimate._asdict(), "for": self.estimated_photos},
            "test": self._test(),
            "rejection": self._rejection(),
            "labels": dict(self.labelled.counts) if self.labelled else None,
            "notes": notes,
        }
