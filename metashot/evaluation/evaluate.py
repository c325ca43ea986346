"""From what is asked to its result."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import xxhash

from metashot.evaluation.caveats import caveats_of
from metashot.evaluation.papers import compare_with_paper
from metashot.evaluation.request import Evaluation
from metashot.evaluation.result import Result
from metashot.evaluation.scoring import Tasks, score, tuned
from metashot.evaluation.subjects import Subject, head_subject, run_subject
from metashot.heads.predictor import Predictor, check_inductive
from metashot.runs.folder import Trained, open_trained
from metashot.runs.restoring import code_behind
from metashot.training.devices import one_device
from metashot.utils.errors import UserError
from metashot.utils.outputs import OutputFile, PathLike, holds
from metashot.utils.randomness import private_randomness
from metashot.utils.reuse import ALL_CODE, file_digest, reuse_key, users_code

_WHERE = ("ckpt", "backbone", "data_dir", "dataset", "settings", "device")  # the key has what they lead to


def _open_run(asked: Evaluation) -> Trained | None:
    if not asked.ckpt and not (asked.method and asked.dataset):
        raise UserError("--ckpt is missing. Name a run folder; or score a head with no run, by --method and --dataset.")
    if asked.ckpt and asked.backbone is not None:
        raise UserError("Give --backbone or --ckpt, not both: a run has its own backbone.")
    if asked.tune and not asked.method:
        raise UserError("--tune chooses the settings of a head. Add --method.")
    if asked.shuffle and (asked.imbalance or asked.outliers):
        raise UserError("--shuffle takes balanced tasks with no outliers.")
    return open_trained(asked.ckpt, scored=not asked.method) if asked.ckpt else None


def _subject(asked: Evaluation, trained: Trained | None) -> Subject:
    if asked.method:
        return head_subject(asked.method, trained, asked)
    assert trained
    return run_subject(trained, asked)


def _key(asked: Evaluation, subject: Subject) -> str:
    inputs, trained = subject.inputs, subject.trained
    splits = inputs.files.splits.values()
    return reuse_key(
        ALL_CODE,
        asked={name: value for name, value in vars(asked).items() if name not in _WHERE},
        tuned_but=sorted(asked.changes) if asked.tune else None,
        settings=[subject.settings, subject.tested.data_options, subject.tested.summary, subject.tested.query],
        data=inputs.described(asked.split).provenance(),
        rows=[[split.classes, xxhash.xxh3_128_hexdigest(split.digests.tobytes())] for split in splits],
        backbone=inputs.backbone and inputs.backbone.identity,
        run=trained and [file_digest(trained.checkpoint.path), trained.selection, asdict(trained.progress)],
        users_code=code_behind(subject.tested, None) if trained else users_code([type(subject.head)]),
        caveats=caveats_of(subject, asked),
    )


@private_randomness()
def key_of(asked: Evaluation) -> str:
    """The `key` that the result would have, without scoring or embedding anything."""
    with one_device(asked.device).in_use("image_size"):
        return _key(asked, _subject(asked, _open_run(asked)))


def _predictor(asked: Evaluation, subject: Subject) -> Predictor:
    predictor = subject.predictor.shuffled(asked.shuffle) if asked.shuffle else subject.predictor
    if asked.inductive:
        check_inductive(subject.predictor, "--inductive")
    return predictor


def _training(subject: Subject) -> dict[str, Any]:
    """The fields of a result that say how its subject was trained."""
    if not subject.trained:
        training = {"seconds": 0.0, "core_hours": 0.0, "environments": [], "validations": [], "started_from": []}
        checkpoint = {"step": 0, "selection": "none"}
        return {"steps_trained": 0, "trained_on": [], "checkpoint": checkpoint, "training": training}
    trained = subject.trained
    return {
        "steps_trained": trained.progress.step,
        "trained_on": trained.checkpoint.run.trained_on,
        "checkpoint": {"step": trained.checkpoint.progress.step, "selection": trained.selection},
        "training": {name: value for name, value in asdict(trained.progress).items() if name != "step"},
    }


def _data(subject: Subject, split: str, row_shape: list[int]) -> dict[str, Any]:
    data = subject.inputs.described(split).provenance() | {"row_shape": row_shape}
    if subject.trained and subject.is_own_data:
        recorded = subject.trained.checkpoint.run.data
        if data["origin"] != recorded["origin"] and data["splits"] == recorded["splits"]:
            return recorded  # a copy of the data that has lost its provenance file must not pass for the benchmark
    return data


@private_randomness()
def evaluate(asked: Evaluation, predictions: PathLike | None = None) -> Result:
    trained, target = _open_run(asked), None
    if predictions:
        backbone = asked.backbone if isinstance(asked.backbone, str | Path) else None
        inputs = [asked.ckpt, asked.data_dir or (trained and trained.data_dir), backbone]
        target = OutputFile(predictions, "--predictions", holds(b"\xef\xbb\xbftask,file,true,predicted\r"), inputs)
    devices, tasks = one_device(asked.device), Tasks(asked.split, asked.tasks, asked.seed, asked.protocol)
    with devices.in_use("image_size"):
        subject = _subject(asked, trained)
        key, tuning = _key(asked, subject), None
        predictor = _predictor(asked, subject)
    with devices.in_use("--way, --shot or --query", "float32" if subject.head else subject.tested.precision):
        if asked.tune:
            subject, tuning = tuned(subject, asked.changes, tasks, devices)
            predictor = subject.predictor
        scored = score(subject, predictor, tasks, devices, target)

    caveats = caveats_of(subject, asked) + scored.caveats
    result = Result(
        preset=subject.name,
        method=subject.tested.method if subject.trained else subject.name,
        caveats=caveats,
        **scored.tally.scores(),
        ci95_classes=scored.tally.ci95_classes(),
        per_class=scored.tally.per_class(),
        tasks=asked.tasks,
        way=subject.tested.way,
        shot=subject.tested.shot,
        query=subject.tested.query,
        split=asked.split,
        seed=asked.seed,
        imbalance=asked.imbalance,
        outliers=asked.outliers,
        transductive=predictor.transductive,
        baseline=scored.baseline,
        settings=subject.settings,
        data=_data(subject, asked.split, scored.row_shape),
        short_run=bool(subject.trained and subject.trained.checkpoint.run.shortfall(subject.trained.progress.step)),
        **_training(subject),
        **devices.describe(),
        shuffle=asked.shuffle,
        tuning=tuning,
        key=key,
    )
    return replace(result, paper=compare_with_paper(result)) if subject.trained and subject.is_own_data else result
