"""A classifier's findings in words, for the terminal, the report and the model card."""

from collections.abc import Iterable, Sequence

import numpy as np

from metashot.classifier.assessment import Score
from metashot.classifier.fitted import Fitted
from metashot.classifier.labelling import UNSURE, Tally
from metashot.data.errors import some_of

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
        *(f"Note: {caveat}" for caveat in fitted.model.caveats),
        f"Support: {len(support.labels):,} photos of {len(classes):,} classes: {some_of(classes, _MOST_LISTED)}",
    ]


def describe_estimate(fitted: Fitted) -> list[str]:
    assessment, names = fitted.assessment, fitted.support.class_names
    if assessment.score is None:
        return [
            "Estimated accuracy: no estimate is possible with one photo a class, and the probabilities are unchecked. "
            "Add a second, different photo of each."
        ]
    unchecked = [names[label] for label in assessment.unchecked]
    return [
        f"Estimated accuracy: {_accuracy(assessment.score)}, by cross-validation on the support photos",
        *[f"Not in that estimate, for want of a second photo: {some_of(unchecked)}"] * bool(unchecked),
        *_confusions(assessment.score, names),
    ]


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
            + ", of another class" * int(support.labels[copy] != support.labels[original])
            for copy, original in assessment.copies
        )
    return lines


def describe_test(fitted: Fitted, tally: Tally) -> list[str]:
    assert tally.score
    lines = [f"Test accuracy: {_accuracy(tally.score)}", *_confusions(tally.score, fitted.support.class_names)]
    if unsure := tally.unsure.total():
        rest = f"; on the others, {_accuracy(tally.sure_score)}" if tally.sure_score else ""
        lines.append(f"Unsure of {count(unsure, 'test photo')}{rest}")
    if tally.support_copies:
        lines.append(f"Note: copies of support photos flatter this score: {tally.support_copies:,} of the test photos")
    return lines


def describe_labels(fitted: Fitted, tally: Tally) -> list[str]:
    names, unsure = fitted.support.class_names, tally.unsure.total()
    classes = [f"{names[label]} ({photos:,})" for label, photos in (tally.counts - tally.unsure).most_common()]
    below = [f"{UNSURE} ({unsure:,})"] * bool(unsure)
    return [f"Labelled {count(tally.counts.total(), 'photo')}: {some_of(below + classes, _MOST_LISTED)}"]


def list_labels(fitted: Fitted, tally: Tally) -> list[str]:
    """Each photo's label if there are few; else those of the least sure."""
    verdicts = sorted((v for shown in tally.shown.values() for v in shown), key=lambda verdict: verdict.probability)
    lines = [
        f"  {verdict.name}: {f'{UNSURE}; perhaps ' * tally.is_unsure(verdict)}"
        f"{fitted.support.class_names[verdict.label]} ({percent(verdict.probability)})"
        for verdict in verdicts[:_MOST_LISTED]
    ]
    return lines if len(verdicts) <= _MOST_LISTED else ["The least sure (--csv=FILE lists all):", *lines]
