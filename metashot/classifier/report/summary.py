"""A classifier's findings in words, for the terminal, the report and the model card."""

from collections.abc import Iterable, Sequence

import numpy as np

from metashot.classifier.fit.assessment import Score
from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.photos.reading import is_mostly_cropped
from metashot.classifier.photos.sources import UNKNOWN, UNSURE
from metashot.classifier.report.labelling import Tally
from metashot.utils.errors import some_of

_MOST_LISTED = 10


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def percent(probability: float) -> str:
    """Never a flat 100%, which no few photos can prove."""
    return f"{probability:.0%}" if probability < 0.995 else ">99%"


def _listed(lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    rest = len(indented) - _MOST_LISTED
    return indented[:_MOST_LISTED] + [f"  and {rest:,} more"] * (rest > 0)


def _accuracy(score: Score) -> str:
    low, high = score.interval
    return f"{score.accuracy:.0f}% (95% interval {low:.0f} to {high:.0f}%; {score.correct:,} of {score.photos:,} right)"


def _confusions(score: Score, names: Sequence[str]) -> list[str]:
    pairs = [f"{names[true]} taken for {names[taken]} ({photos})" for true, taken, photos in score.confusions]
    return [f"Confused: {some_of(pairs)}"] if pairs else []


def describe_model(fitted: Fitted) -> list[str]:
    support = fitted.support
    classes = [
        f"{name} ({photos})" for name, photos in zip(support.class_names, np.bincount(support.labels), strict=True)
    ]
    return [
        f"Model: {fitted.model}",
        f"Support: {len(support.labels):,} photos of {len(classes):,} classes: {some_of(classes, _MOST_LISTED)}",
    ]


def _on_cropping(photos: int, kind: str) -> list[str]:
    if not photos:
        return []
    return [
        f"the model sees only a central square, which is less than half of {count(photos, kind)}. "
        "If their edges matter, fit it with --whole_frame"
    ]


def notes_on_model(fitted: Fitted) -> list[str]:
    cropped = sum(is_mostly_cropped(thumbnail, fitted.model.pixels) for thumbnail in fitted.support.thumbnails)
    return [*fitted.model.caveats, *_on_cropping(cropped, "support photo")]


def notes_on_photos(fitted: Fitted, tally: Tally, kind: str) -> list[str]:
    copies = f"{tally.support_copies:,} of the test photos are in the support, or copies of it, and were left out"
    shift = "the test photos score below the estimate, so they differ from the support photos. Add some like them"
    estimate = fitted.assessment.score
    is_lower = bool(estimate and tally.score and tally.score.interval[1] < estimate.interval[0])
    strange = (
        f"most {kind}s were rejected. If they do show your classes, the support photos are too much alike: "
        "add some of these, as you can from the report"
    )
    is_strange = not tally.score and 2 * tally.rejected.total() > tally.counts.total() > 1
    said = {copies: tally.support_copies, shift: is_lower, strange: is_strange}
    return [note for note, applies in said.items() if applies] + _on_cropping(tally.cropped, kind)


def describe_rejection(fitted: Fitted) -> list[str]:
    if not (rejection := fitted.rejection):
        return []
    share, low, high = rejection.expected
    line = (
        f"Rejection: a photo is {UNKNOWN} below a familiarity of {rejection.threshold:.3f}. That should lose "
        f"{share:.0%} of the known classes' photos (95% interval {100 * low:.0f} to {high:.0%}), by "
        f"{rejection.photos:,} held-out support photos"
    )
    if rejection.rate * (rejection.photos + 1) < 1:
        line += f", which are too few to set {100 * rejection.rate:g}% exactly"
    return [line]


def describe_estimate(fitted: Fitted) -> list[str]:
    assessment, names = fitted.assessment, fitted.support.class_names
    if assessment.score is None:
        return [
            "Estimated accuracy: no estimate is possible with one photo a class, and the probabilities are unchecked. "
            "Add a second, different photo of each."
        ]
    lines = [f"Estimated accuracy: {_accuracy(assessment.score)}, by cross-validation on the support photos"]
    if unchecked := [names[label] for label in assessment.unchecked]:
        lines.append(f"Not in that estimate, for want of a second photo: {some_of(unchecked)}")
    return lines + _confusions(assessment.score, names)


def describe_doubts(fitted: Fitted) -> list[str]:
    support, assessment, lines = fitted.support, fitted.assessment, []
    if assessment.suspects:
        lines.append("Support photos that may be mislabelled:")
        lines += _listed(
            f"{support.names[photo]} looks like {support.class_names[other]} ({percent(chance)})"
            for photo, other, chance in assessment.suspects
        )
    if assessment.copies:
        lines.append("Support photos that look duplicated:")
        lines += _listed(
            f"{support.names[copy]} repeats {support.names[original]}"
            + ("" if support.labels[copy] == support.labels[original] else ", of another class")
            for copy, original in assessment.copies
        )
    return lines


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.0%})"


def describe_test(fitted: Fitted, tally: Tally) -> list[str]:
    lines, known = [], tally.score.photos if tally.score else 0
    if tally.score:
        lines += [f"Test accuracy: {_accuracy(tally.score)}", *_confusions(tally.score, fitted.support.class_names)]
    if fitted.rejection and known:
        lines.append(f"Rejected, of the known classes' test photos: {_share(tally.rejected[True], known)}")
    if others := tally.counts.total() - known:
        lines.append(f"Rejected, of the other classes' test photos: {_share(tally.rejected[False], others)}")
    if UNSURE not in fitted.support.class_names and (unsure := tally.counts[UNSURE]):
        lines.append(f"Unsure of {count(unsure, 'test photo')}")
    if tally.sure_score and tally.sure_score.photos < known:
        lines.append(f"Accuracy on the known classes' photos that got a class: {_accuracy(tally.sure_score)}")
    return lines


def describe_labels(tally: Tally) -> list[str]:
    labels = sorted(tally.counts.most_common(), key=lambda pair: pair[0] not in (UNKNOWN, UNSURE))
    listed = [f"{label} ({photos:,})" for label, photos in labels]
    return [f"Labelled {count(tally.counts.total(), 'photo')}: {some_of(listed, _MOST_LISTED)}"]


def list_labels(fitted: Fitted, tally: Tally) -> list[str]:
    """Each photo's label if there are few; else those of the least sure."""
    photos = tally.by_urgency()
    lines = [
        f"  {verdict.photo.name}: {'' if has_class else f'{label}; perhaps '}"
        f"{fitted.support.class_names[verdict.label]} ({percent(verdict.probability)})"
        for verdict, label, _, _, has_class in photos[:_MOST_LISTED]
    ]
    return lines if len(photos) <= _MOST_LISTED else ["The least sure (--csv=FILE lists all):", *lines]
