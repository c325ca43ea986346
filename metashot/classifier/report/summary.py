"""A classifier's findings in words, for the terminal, the report and the model card."""

from collections.abc import Iterable, Sequence

import numpy as np

from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.score import Score
from metashot.classifier.photos.listings import UNKNOWN, UNSURE
from metashot.classifier.report.findings import Findings
from metashot.classifier.report.labelling import Labelled, Tally, is_mostly_cropped
from metashot.utils.errors import some_of
from metashot.utils.flags import Flag
from metashot.utils.text import counted

_MOST_LISTED = 10
_BASES = {
    "known": "of your known photos",
    "altered": "held-out support photos, both as they are and dimmed, turned, blurred and cropped",
    "support": "held-out support photos as they are",
}


def percent(probability: float) -> str:
    """Formats a probability, but never as a flat 100%, which no few photos can prove."""
    return f"{probability:.0%}" if probability < 0.995 else ">99%"


def _listed(lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    rest = len(indented) - _MOST_LISTED
    return indented[:_MOST_LISTED] + [f"  and {rest:,} more"] * (rest > 0)


def _interval(accuracy: float, low: float, high: float) -> str:
    return f"{accuracy:.0f}% (95% interval {low:.0f} to {high:.0f}%"


def _accuracy(score: Score) -> str:
    others = f", {score.wrong:,} wrong, {score.set_aside:,} set aside" if score.set_aside else ""
    return f"{_interval(score.accuracy, *score.interval)}; {score.correct:,} of {score.photos:,} right{others})"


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
        f"the model sees only a central square, which is less than half of {counted(photos, kind)}. "
        "If their edges matter, fit it anew without --nowhole_frame"
    ]


def notes_on_model(fitted: Fitted) -> list[str]:
    cropped = sum(is_mostly_cropped(thumbnail, fitted.model.pixels) for thumbnail in fitted.support.thumbnails)
    return [*fitted.model.caveats, *_on_cropping(cropped, "support photo")]


def _on_rejections(fitted: Fitted, tally: Tally, kind: str) -> list[str]:
    if not (fitted.rejection and fitted.rejection.is_far_exceeded(tally.rejected, len(tally.judged))):
        return []
    cause = "They are" if tally.score else "Either they show none of your classes, or they are"
    return [
        f"{_share(tally.rejected, len(tally.judged))} of the {kind}s were rejected, far more than the "
        f"{fitted.rejection.expected[0]:.0%} expected. {cause} unlike the photos that set the threshold: give some "
        f"like them as {Flag('known')}"
    ]


def notes_on_photos(fitted: Fitted, tally: Tally, kind: str) -> list[str]:
    notes, like_support = [], fitted.estimate([])
    if tally.support_copies:
        notes.append(
            f"{tally.support_copies:,} of the test photos are in the support, or copies of it, and were left out"
        )
    if like_support and tally.score and tally.score.interval[1] < like_support.low:
        notes.append("the test photos score below the held-out support photos, so they differ. Add some like them")
    return notes + _on_rejections(fitted, tally, kind) + _on_cropping(tally.cropped, kind)


def describe_rejection(fitted: Fitted) -> list[str]:
    if not (rejection := fitted.rejection):
        return []
    share, low, high = rejection.expected
    line = (
        f"Rejection: a photo is {UNKNOWN} below a familiarity of {rejection.threshold:.3f}. That should lose "
        f"{share:.0%} of the known classes' photos (95% interval {100 * low:.0f} to {high:.0%}), by "
        f"{rejection.photos:,} {_BASES[rejection.basis]}"
    )
    if rejection.rate * (rejection.photos + 1) < 1:
        line += f", which are too few to set {100 * rejection.rate:g}% exactly"
    return [line]


def estimated_for(findings: Findings) -> str:
    estimate, kind = findings.estimate, findings.estimated_photos
    if not estimate or kind == "support":
        return "for photos like the support"
    return f"for the {counted(estimate.photos, f'{kind} photo')}"


def why_no_estimate(fitted: Fitted) -> str:
    if fitted.assessment.copies:
        return "no estimate is possible, since too few support photos are left once near-copies count as one"
    return "no estimate is possible with one photo a class"


def describe_estimate(findings: Findings) -> list[str]:
    fitted, estimate = findings.fitted, findings.estimate
    assessment, names, like_support = fitted.assessment, fitted.support.class_names, fitted.estimate([])
    if not (estimate and like_support and assessment.score):
        return [
            f"Estimated accuracy: {why_no_estimate(fitted)}. The probabilities are unchecked. "
            "Add different photos of each class."
        ]
    others = f"; {estimate.wrong:.0f}% wrong, {estimate.set_aside:.0f}% set aside" if estimate.set_aside else ""
    figure = _interval(estimate.accuracy, estimate.low, estimate.high)
    lines = [f"Estimated accuracy: {figure}{others}) {estimated_for(findings)}"]
    if findings.estimated_photos == "support":
        lines[0] += f", by cross-validation on {estimate.photos:,} of them"
    else:
        lines[0] += f", if all show one of the classes. Photos like the support get {like_support.accuracy:.0f}%"
    if unchecked := [names[label] for label in assessment.unchecked]:
        lines.append(f"Not checked, for want of a second photo: {some_of(unchecked)}")
    return lines


def describe_doubts(fitted: Fitted) -> list[str]:
    support, score = fitted.support, fitted.held_out_score
    confused = _confusions(score, support.class_names) if score else []
    lines = [f"{line}, among the held-out support photos" for line in confused]
    if fitted.suspects:
        lines.append("Support photos that may be mislabelled:")
        lines += _listed(
            f"{support.names[photo]} looks like {support.class_names[other]} ({percent(chance)})"
            for photo, other, chance in fitted.suspects
        )
    if fitted.repeats:
        lines.append("Support photos that look duplicated:")
        lines += _listed(
            f"{support.names[copy]} repeats {support.names[original]}"
            + ("" if support.labels[copy] == support.labels[original] else ", of another class")
            for copy, original in fitted.repeats
        )
    return lines


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.0%})"


def describe_test(fitted: Fitted, tally: Tally) -> list[str]:
    lines, score = [], tally.score
    if score:
        lines += [f"Test accuracy: {_accuracy(score)}", *_confusions(score, fitted.support.class_names)]
    if score and fitted.rejection:
        lost, expected = _share(tally.rejected, score.photos), fitted.rejection.expected[0]
        lines.append(f"Rejected, of the known classes' test photos: {lost}, where {expected:.0%} were expected")
    if tally.strangers:
        lines.append(
            f"Rejected, of the other classes' test photos: {_share(tally.strangers_rejected, tally.strangers)}"
        )
    if fitted.min_probability and (unsure := tally.counts[UNSURE]):
        lines.append(f"Unsure of {counted(unsure, 'test photo')}")
    return lines


def describe_labels(tally: Tally) -> list[str]:
    labels = sorted(tally.counts.most_common(), key=lambda pair: pair[0] not in (UNKNOWN, UNSURE))
    listed = [f"{label} ({photos:,})" for label, photos in labels]
    ruled = f", {tally.ruled:,} by your ruling" if tally.ruled else ""
    return [f"Labelled {counted(tally.counts.total(), 'photo')}{ruled}: {some_of(listed, _MOST_LISTED)}"]


def remark_on(photo: Labelled, names: Sequence[str]) -> str:
    """Says what stands beside a photo's label."""
    if photo.is_ruled:
        return "your ruling"
    chance = percent(photo.verdict.probability)
    return chance if photo.has_class else f"perhaps {names[photo.verdict.label]}, {chance}"


def list_labels(fitted: Fitted, tally: Tally) -> list[str]:
    """Lists each photo's label if there are few; else those of the least sure."""
    photos, names = tally.by_urgency(), fitted.support.class_names
    lines = [f"  {one.verdict.photo.name}: {one.label} ({remark_on(one, names)})" for one in photos[:_MOST_LISTED]]
    return lines if len(photos) <= _MOST_LISTED else ["The least sure (--csv=FILE lists all):", *lines]
