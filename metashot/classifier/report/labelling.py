"""Streams photos through a classifier, keeping only what the summary and the report need."""

import csv
import io
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from metashot.classifier.fit.estimate import Judged
from metashot.classifier.fit.fitted import Fitted, Verdict
from metashot.classifier.fit.score import SET_ASIDE, Score
from metashot.classifier.fit.support import Support
from metashot.classifier.photos.duplicates import are_copies
from metashot.classifier.photos.listings import CSV_COLUMNS, CSV_DETAILS, UNKNOWN
from metashot.data.lists.photo_folders import Listing
from metashot.data.pixels.decoding import PixelFormat
from metashot.utils.errors import DataError, some_of
from metashot.utils.outputs import OutputFile
from metashot.utils.text import cell

MOST_SHOWN = 600  # photos in a report
DOUBTFUL = 0.8  # below this probability a photo needs a look


class Labelled(NamedTuple):
    verdict: Verdict
    label: str  # a class's name, unknown or unsure
    truth: str | None
    is_wrong: bool  # whether it should have had another label
    has_class: bool
    is_ruled: bool = False  # whether the label is the user's own

    @property
    def needs_look(self) -> bool:
        """A photo whose true class is known needs one only if it got another label."""
        if self.truth:
            return self.is_wrong
        return not self.is_ruled and (not self.has_class or self.verdict.probability < DOUBTFUL)

    @property
    def calm(self) -> tuple[bool, float]:
        """A rank that is lowest for the photo that most needs a look."""
        return not self.needs_look, self.verdict.probability


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)  # by label
    shown: dict[str, list[Labelled]] = field(default_factory=lambda: defaultdict(list))  # of each, the least calm
    doubtful: int = 0
    ruled: int = 0
    cropped: int = 0  # photos of which the model saw less than half
    unreadable: list[str] = field(default_factory=list)
    # Of the photos that the model labelled, and that are not known to show another class.
    judged: list[Judged] = field(default_factory=list)
    rejected: int = 0
    # The rest only where the true classes are known.
    score: Score | None = None
    strangers: int = 0  # photos of other classes
    strangers_rejected: int = 0
    support_copies: int = 0  # which are left out

    def add(self, photo: Labelled, is_stranger: bool) -> None:
        verdict = photo.verdict
        self.counts[photo.label] += 1
        self.doubtful += photo.needs_look
        if photo.is_ruled:
            self.ruled += 1
        elif is_stranger:
            self.strangers += 1
            self.strangers_rejected += verdict.is_rejected
        else:
            self.judged.append(Judged(verdict.probability, photo.has_class))
            self.rejected += verdict.is_rejected
        insort(self.shown[photo.label], photo, key=lambda shown: shown.calm)
        if self.counts.total() > MOST_SHOWN:
            max(filter(None, self.shown.values()), key=lambda kept: (kept[-1].calm[0], len(kept), kept[-1].calm)).pop()

    def by_urgency(self) -> list[Labelled]:
        return sorted((photo for photos in self.shown.values() for photo in photos), key=lambda photo: photo.calm)


def is_mostly_cropped(thumbnail: bytes, wanted: PixelFormat) -> bool:
    """Says whether the central crop keeps less than half of the photo's longer side."""
    if not wanted.framing.fraction or not thumbnail:
        return False
    with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as image:
        return wanted.framing.fraction * min(image.size) < max(image.size) / 2


@contextmanager
def _csv_rows(target: OutputFile | None, names: Sequence[str], details: bool) -> Iterator[Callable[[Labelled], object]]:
    def row(photo: Labelled) -> list[str]:
        verdict, second = photo.verdict, photo.verdict.runner_up
        more = [cell(names[second]), f"{verdict.probabilities[second]:.6f}", cell(photo.truth or "")]
        probability = 1.0 if photo.is_ruled else verdict.probability
        return [cell(verdict.photo.name), cell(photo.label), f"{probability:.6f}", *(more if details else [])]

    if target is None:
        yield lambda _: None
        return
    with target.writing() as file:
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # without the mark, Excel misreads UTF-8
        writer = csv.writer(text)
        writer.writerow(CSV_COLUMNS + CSV_DETAILS * details)
        yield lambda photo: writer.writerow(row(photo))
        text.detach()


def _labelled(support: Support, verdict: Verdict, truth: str | None) -> Labelled:
    names = support.class_names
    if not truth and (ruling := support.rulings.get(verdict.photo.digest)):
        return Labelled(verdict, ruling, None, is_wrong=False, has_class=ruling in names, is_ruled=True)
    label = verdict.refusal or names[verdict.label]
    is_wrong = bool(truth) and label != (truth if truth in names else UNKNOWN)
    return Labelled(verdict, label, truth, is_wrong, has_class=not verdict.refusal)


def label_photos(fitted: Fitted, listing: Listing, csv_file: OutputFile | None, details: bool) -> Tally:
    support, tally = fitted.support, Tally()
    numbers = {name: number for number, name in enumerate(support.class_names)}
    in_support = set(filter(None, support.digests))
    truths = [label or UNKNOWN for label in listing.labels] or [None] * len(listing.pictures)
    true_classes, taken_for = [], []
    with _csv_rows(csv_file, support.class_names, details) as write:
        for truth, verdict in zip(truths, fitted.judge(listing.pictures), strict=True):
            if isinstance(verdict, DataError):
                tally.unreadable.append(str(verdict))
                continue
            nearest = support.thumbnails[verdict.nearest]
            if truth and (verdict.photo.digest in in_support or are_copies(verdict.photo.thumbnail, nearest)):
                tally.support_copies += 1
                continue
            photo = _labelled(support, verdict, truth)
            tally.add(photo, is_stranger=bool(truth) and truth not in numbers)
            write(photo)
            tally.cropped += is_mostly_cropped(verdict.photo.thumbnail, fitted.model.pixels)
            if truth and truth in numbers:
                true_classes.append(numbers[truth])
                taken_for.append(verdict.label if photo.has_class else SET_ASIDE)
        if not tally.counts and tally.support_copies:  # raised here, so that an earlier CSV stays
            raise DataError("Every test photo is in the support, so there is nothing to score. Test on other photos.")
        if not tally.counts:
            raise DataError(f"No photo could be read: {some_of(tally.unreadable)}. Check the files.")
    tally.score = Score(true_classes, taken_for) if true_classes else None
    return tally
