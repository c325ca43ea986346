"""Works out a figure's caveats, from what was trained on and what is scored; and their marks in a table."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from metashot.data.caveats import Caveat, Kind, caveats_from_json
from metashot.data.labelled import ALL
from metashot.data.leaks import choice_caveats, leak_caveats
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result
from metashot.runs import upgrade

if TYPE_CHECKING:  # marking stored results needs no TensorFlow
    from metashot.evaluation.subjects import Subject

# The kinds that stand beside a figure wherever it appears. Every caveat is also among its table's notes.
_MARKS = {
    Kind.SHORT_RUN: "short run",
    Kind.STAND_IN: "stand-in features",
    Kind.LEAK: "leak",
    Kind.MAY_LEAK: "may leak",
    Kind.CHOSEN_ON_SCORED: "chosen on these classes",
    Kind.SHORT_PRETRAINING: "short pre-training",
    Kind.READ_DIFFERENTLY: "data read differently",
}


def marks(results: Sequence[Result]) -> list[str]:
    kinds = {caveat.kind for result in results for caveat in result.caveats}
    return [mark for kind, mark in _MARKS.items() if kind in kinds]


def caveat_texts(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(caveat.text for result in results for caveat in result.caveats))


def with_marks(figure: str, found: Sequence[str]) -> str:
    return f"{figure} ({', '.join(found)})" if found else figure


def as_notes(sentences_by_row: Iterable[tuple[str, Iterable[str]]], all_rows: str = "All rows") -> list[str]:
    """Lists each sentence once, after the rows that it concerns."""
    concerned: dict[str, dict[str, None]] = {}
    rows: dict[str, None] = {}
    for row, sentences in sentences_by_row:
        rows[row] = None
        for sentence in sentences:
            concerned.setdefault(sentence, {})[row] = None

    def named(its: Collection[str]) -> str:
        others = [row for row in rows if row not in its]
        if not others:
            return all_rows
        return f"{all_rows} but {'; '.join(others)}" if len(its) > len(others) + 1 else "; ".join(its)

    return [f"{named(its)}: {text}." for text, its in concerned.items()]


def _of_the_run(subject: "Subject", split: str) -> list[Caveat]:
    assert subject.trained
    if not subject.trained.is_run:
        return [Caveat(Kind.MAY_LEAK, "the model did not come from a run, so what it was fitted on is unknown")]
    run, files = subject.trained.checkpoint.run, subject.inputs.files
    caveats = run.shortfall(subject.trained.progress.step)
    if run.data["origin"] != files.origin and subject.is_own_data:
        caveats += upgrade.with_kinds(caveats_from_json(run.data))  # a copy may have lost its provenance file
    of_changes = [*subject.data_caveats, *run.earlier_reading.caveats]
    caveats += of_changes
    if not subject.is_own_data:
        caveats.append(Caveat(Kind.OTHER_DATA, f"trained on {run.data['name']}, and tested on other data"))
    elif split != ALL and not subject.data_caveats and run.change_in(subject.inputs.described().provenance(), [split]):
        caveats.append(Caveat(Kind.OTHER_DATA, f"the {split} split has changed since the run was trained"))

    if subject.is_own_data and split in (ALL, *run.trained_on):
        classes = "some of these" if split == ALL else f"the {split}"
        caveats.append(Caveat(Kind.LEAK, f"leak: the model was trained on {classes} classes"))
    elif not subject.is_own_data or of_changes:
        leaks = leak_caveats(run.seen, files.split(split), split, "model")
        if not leaks and not run.seen.images and subject.task_settings.source.needs_data_dir:
            leaks = [Caveat(Kind.MAY_LEAK, "whether the model saw these images is unknown: its run did not record any")]
        caveats += leaks
    if subject.is_own_data and split == "val" and subject.trained.is_best_on_validation:
        caveats.append(Caveat(Kind.CHOSEN_ON_SCORED, "its checkpoint was chosen on the val classes"))
    else:
        caveats += choice_caveats(subject.trained.seen, files.split(split), split, "model")
    return caveats


def is_tuned(subject: "Subject", asked: EvaluationRequest) -> bool:
    """Says whether validation chooses a head's settings. No one rate of fine-tuning suits every backbone."""
    return asked.tune or bool(subject.head and subject.head.trains_backbone and "rate" not in asked.changes)


def caveats_of(subject: "Subject", asked: EvaluationRequest) -> list[Caveat]:
    """Lists all caveats but those that only scoring finds."""
    caveats = list(subject.inputs.described(asked.split).caveats)
    if subject.trained:
        caveats += _of_the_run(subject, asked.split)
    else:
        caveats += subject.data_caveats
        if subject.task_settings.source.holds_images and not subject.inputs.backbone:
            caveats.append(Caveat(Kind.RAW_PIXELS, "on raw pixels, with no backbone"))
    if is_tuned(subject, asked) and asked.split == "val":
        caveats.append(Caveat(Kind.CHOSEN_ON_SCORED, "its settings were chosen on the val classes"))
    return list(dict.fromkeys(caveats))
