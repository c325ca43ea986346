"""Streams photos through a classifier, keeping only what the summary and the report need."""

import csv
import io
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from metashot.classifier.assessment import Score
from metashot.classifier.duplicates import are_copies
from metashot.classifier.fitted import Fitted, Verdict
from metashot.data.errors import DataError, some_of
from metashot.data.images.decoding import Picture
from metashot.errors import UserError
from metashot.outputs import OutputFile
from metashot.text import cell

UNSURE = "unsure"
MOST_SHOWN = 600  # photos in a report


@dataclass
class Tally:
    min_probability: float
    counts: Counter[int] = field(default_factory=Counter)  # by likeliest class, the unsure included
    unsure: Counter[int] = field(default_factory=Counter)
    shown: dict[int, list[Verdict]] = field(default_factory=lambda: defaultdict(list))  # the least sure first
    unreadable: list[str] = field(default_factory=list)
    score: Score | None = None  # these three only where the true classes are known
    sure_score: Score | None = None
    support_copies: int = 0

    def is_unsure(self, verdict: Verdict) -> bool:
        return verdict.probability < self.min_probability

    def add(self, verdict: Verdict) -> None:
        self.counts[verdict.label] += 1
        self.unsure[verdict.label] += self.is_unsure(verdict)
        insort(self.shown[verdict.label], verdict, key=lambda shown: shown.probability)
        if self.counts.total() > MOST_SHOWN:
            max(self.shown.values(), key=lambda verdicts: (len(verdicts), verdicts and verdicts[-1].probability)).pop()


@contextmanager
def _csv_rows(target: OutputFile | None) -> Iterator[Callable[[Sequence[str]], object]]:
    if target is None:
        yield lambda _: None
        return
    with target.writing() as file:
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # without the mark, Excel misreads UTF-8
        writer = csv.writer(text)
        writer.writerow(["path", "label", "probability"])
        yield writer.writerow
        text.detach()


def _score(pairs: Sequence[tuple[int, int]]) -> Score | None:
    return Score([true for true, _ in pairs], [taken for _, taken in pairs]) if pairs else None


def label_photos(
    fitted: Fitted,
    pictures: Sequence[Picture],
    truth: Sequence[int],
    min_probability: float,
    csv_file: OutputFile | None,
) -> Tally:
    """`truth` is each picture's class, or empty."""
    support, tally = fitted.support, Tally(min_probability)
    if min_probability and UNSURE in support.class_names:
        raise UserError(f"A class is named {UNSURE}, which is also the label below --min_probability. Rename it.")
    scored, sure = [], []
    with _csv_rows(csv_file) as write:
        for number, verdict in enumerate(fitted.judge(pictures)):
            if isinstance(verdict, DataError):
                tally.unreadable.append(str(verdict))
                continue
            tally.add(verdict)
            label = UNSURE if tally.is_unsure(verdict) else support.class_names[verdict.label]
            write([cell(verdict.name), cell(label), f"{verdict.probability:.6f}"])
            if truth:
                scored.append((truth[number], verdict.label))
                sure += scored[-1:] * (not tally.is_unsure(verdict))
                tally.support_copies += are_copies(verdict.thumbnail, support.thumbnails[verdict.nearest])
        if not tally.counts:  # raised here, so that an earlier CSV stays
            raise DataError(f"No photo could be read: {some_of(tally.unreadable)}. Check the files.")
    tally.score, tally.sure_score = _score(scored), _score(sure)
    return tally
