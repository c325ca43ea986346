"""From what is asked to its result."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import xxhash

from metashot.data.caveats import Kind
from metashot.data.labelled import ALL
from metashot.data.task_files import TaskFile, tasks_to_json
from metashot.evaluation.caveats import caveats_of, is_tuned
from metashot.evaluation.forecast import say_how_long
from metashot.evaluation.papers import compare_with_paper
from metashot.evaluation.report.diagnosis import Diagnosis
from metashot.evaluation.report.origin import origin_of
from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result
from metashot.evaluation.scoring import drawn_tasks, score, tuned
from metashot.evaluation.subjects import Subject, head_subject, run_subject
from metashot.evaluation.task_choice import Tasks, data_folder, scored_tasks, task_count, validation_tasks
from metashot.execution.devices import one_device
from metashot.heads.catalogue import head_named
from metashot.heads.fine_tuning import FineTuning
from metashot.heads.named import NamedHead
from metashot.heads.predictor import Predictor, check_inductive
from metashot.presets.settings import DATA_SETTINGS
from metashot.runs.folder import Trained
from metashot.runs.opening import is_path, open_scored
from metashot.runs.restoring import code_behind
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, PathLike, check_apart, holds
from metashot.utils.randomness import private_randomness
from metashot.utils.reuse import reuse_key, users_code

# The key has what these lead to.
_WHERE = ("ckpt", "backbone", "data_dir", "dataset", "settings", "tasks", "episodes", "class_names", "device")
_OUTPUTS = {  # how each flag's own files are known
    "predictions": holds(b"\xef\xbb\xbftask,file,true,predicted\r"),
    "save_episodes": holds(b"{", b'"support":'),
    "report": holds(b"<!DOCTYPE html>", b'content="metashot evaluate"'),
}


def _open_run(asked: EvaluationRequest) -> Trained | None:
    if not asked.ckpt and not (asked.method and asked.dataset):
        raise UserError(
            f"{Flag('ckpt')} is missing. Name a run folder; or score a head with no run, by {Flag('method')} and "
            f"{Flag('dataset')}."
        )
    if asked.ckpt and asked.backbone is not None:
        raise UserError(f"Give {Flag('backbone')} or {Flag('ckpt')}, not both: a run has its own backbone.")
    if asked.tune and not asked.method:
        raise UserError(f"{Flag('tune')} chooses the settings of a head. Add {Flag('method')}.")
    if asked.tune and asked.split == ALL:
        raise UserError(
            f"{Flag('tune')} needs val classes apart from those that are tested. Leave {Flag('tune')} or "
            f"{Flag('split', 'all')} out."
        )
    if asked.shuffle and (asked.imbalance or asked.outliers):
        raise UserError(f"{Flag('shuffle')} takes balanced tasks with no outliers.")
    takes_names = asked.method and issubclass(head_named(asked.method), NamedHead)
    if not takes_names and (idle := [name for name in ("class_names", "prompt") if getattr(asked, name)]):
        raise UserError(f"{Flag(idle[0])} would have no effect: this method does not take the classes' names.")
    return open_scored(asked.ckpt, needs_learner=not asked.method) if asked.ckpt else None


def _subject(asked: EvaluationRequest, trained: Trained | None) -> Subject:
    if asked.method:
        return head_subject(asked.method, trained, asked)
    assert trained
    return run_subject(trained, asked)


def _task_file(asked: EvaluationRequest) -> TaskFile | None:
    return TaskFile(Path(asked.episodes).expanduser()) if asked.episodes else None


def _key(asked: EvaluationRequest, subject: Subject, file: TaskFile | None) -> str:
    inputs, trained = subject.inputs, subject.trained
    splits = inputs.files.splits.values()
    return reuse_key(
        asked={name: value for name, value in vars(asked).items() if name not in _WHERE},
        tasks=task_count(asked, subject),
        class_texts=subject.class_texts,
        episodes=file and file.digest,
        tuned_but=sorted(asked.changes) if is_tuned(subject, asked) else None,
        settings=[
            subject.settings,
            [getattr(subject.task_settings, name) for name in DATA_SETTINGS],
            subject.task_settings.summary,
            subject.task_settings.query,
        ],
        test_settings=subject.test_settings,
        data=inputs.described(asked.split).provenance(),
        rows=[[split.classes, xxhash.xxh3_128_hexdigest(split.digests.tobytes())] for split in splits],
        backbone=inputs.backbone and inputs.backbone.identity,
        run=trained and [trained.digest, trained.selection, asdict(trained.progress)],
        users_code=code_behind(subject.task_settings, None) if trained else users_code([type(subject.head)]),
        caveats=caveats_of(subject, asked),
    )


@private_randomness()
def key_of(asked: EvaluationRequest) -> str:
    """Returns the `key` that the result would have, without scoring or embedding anything."""
    with one_device(asked.device).in_use("image_size"):
        return _key(asked, _subject(asked, _open_run(asked)), _task_file(asked))


def _predictor(asked: EvaluationRequest, subject: Subject) -> Predictor:
    predictor = subject.predictor.shuffled(asked.shuffle) if asked.shuffle else subject.predictor
    if asked.inductive:
        check_inductive(subject.predictor, Flag("inductive"))
    return predictor


def _training(subject: Subject) -> dict[str, Any]:
    """Returns the fields of a result that say how its subject was trained."""
    if not (subject.trained and subject.trained.is_run):
        training = {"seconds": 0.0, "core_hours": 0.0, "environments": [], "validations": [], "started_from": []}
        checkpoint = {"step": 0, "selection": subject.trained.selection if subject.trained else "none"}
        return {"steps_trained": 0, "trained_on": [], "checkpoint": checkpoint, "training": training}
    trained = subject.trained
    return {
        "steps_trained": trained.progress.step,
        "trained_on": trained.checkpoint.run.trained_on,
        "checkpoint": {"step": trained.checkpoint.progress.step, "selection": trained.selection},
        "training": {name: value for name, value in asdict(trained.progress).items() if name != "step"},
    }


def _backbone_training(under: Trained) -> dict[str, Any]:
    run = under.checkpoint.run
    return {"preset": run.preset, "settings": asdict(run.settings), **asdict(under.progress)}


def _data(subject: Subject, split: str, row_shape: list[int]) -> dict[str, Any]:
    data = subject.inputs.described(split).provenance() | {"row_shape": row_shape}
    if subject.trained and subject.is_own_data:
        recorded = subject.trained.checkpoint.run.data
        if data["origin"] != recorded["origin"] and data["splits"] == recorded["splits"]:
            return recorded  # a copy of the data that has lost its provenance file must not pass for the benchmark
    return data


def _shape(subject: Subject, tasks: Tasks) -> dict[str, Any]:
    if not tasks.listed:
        return {
            "way": subject.task_settings.way,
            "shot": subject.task_settings.shot,
            "query": subject.task_settings.query,
        }
    return {
        "way": max(len(task.classes) for task in tasks.listed),
        "shot": max(len(rows) for task in tasks.listed for rows in task.support),
        "query": max(len(rows) for task in tasks.listed for rows in task.query),
    }


def _outputs(
    asked: EvaluationRequest, trained: Trained | None, paths: Mapping[str, PathLike | None]
) -> dict[str, OutputFile]:
    if paths.get("save_episodes") and (asked.episodes or asked.outliers or asked.all_way):
        raise UserError(
            f"{Flag('save_episodes')} takes drawn tasks with no outliers. Leave {Flag('episodes')}, {Flag('all_way')} "
            f"and {Flag('outliers')} out."
        )
    given = [
        asked.ckpt,
        asked.data_dir or (trained and trained.data_dir),
        asked.backbone,
        asked.episodes,
        asked.class_names,
    ]
    inputs = list(filter(is_path, given))
    outputs = {flag: OutputFile(path, Flag(flag), _OUTPUTS[flag], inputs) for flag, path in paths.items() if path}
    check_apart(outputs.values())
    return outputs


@private_randomness()
def evaluate(asked: EvaluationRequest, **paths: PathLike | None) -> Result:
    """Scores what is asked. `paths` are the files to write: `predictions`, `save_episodes` and `report`."""
    trained = _open_run(asked)
    file = _task_file(asked)
    outputs, diagnosis = _outputs(asked, trained, paths), Diagnosis()
    devices = one_device(asked.device)
    with devices.in_use("image_size"):
        subject = _subject(asked, trained)
        key, tuning = _key(asked, subject, file), None
        predictor = _predictor(asked, subject)
        tasks = scored_tasks(asked, subject, file)
        validation = validation_tasks(asked, subject, tasks) if is_tuned(subject, asked) else None
    with devices.in_use(arithmetic="float32" if subject.head else subject.task_settings.precision):
        if isinstance(subject.head, FineTuning):
            say_how_long(subject, tasks, validation)
        if validation:
            subject, tuning = tuned(subject, asked.changes, validation, devices)
            predictor = subject.predictor
        listener = diagnosis.add if "report" in outputs else None
        scored = score(subject, predictor, tasks, devices, outputs.get("predictions"), listener)
    files = tasks.files
    if "save_episodes" in outputs:
        listed = tasks_to_json(drawn_tasks(subject, scored.pool, tasks), files, data_folder(subject))
        outputs["save_episodes"].write(json.dumps(listed).encode())

    caveats = caveats_of(subject, asked) + scored.caveats
    result = Result(
        preset=subject.name,
        method=subject.task_settings.method if subject.trained else subject.name,
        caveats=caveats,
        **scored.tally.scores(),
        ci95_classes=scored.tally.ci95_classes(),
        per_class=scored.tally.per_class(),
        tasks=tasks.count,
        **_shape(subject, tasks),
        episodes=file.digest if file else None,
        sampler=asked.sampler,
        all_way=asked.all_way,
        class_texts=subject.class_texts,
        split=asked.split,
        seed=asked.seed,
        imbalance=asked.imbalance,
        outliers=asked.outliers,
        transductive=predictor.transductive,
        baseline=scored.baseline,
        settings=subject.settings,
        data=_data(subject, asked.split, list(scored.pool.rows.shape[1:])),
        short_run=bool(subject.trained) and any(one.kind is Kind.SHORT_RUN for one in caveats),
        test_settings=subject.test_settings,
        **_training(subject),
        backbone_training=subject.under and _backbone_training(subject.under),
        **devices.describe(),
        shuffle=asked.shuffle,
        tuning=tuning,
        key=key,
    )
    if subject.trained and subject.is_own_data:
        result = replace(result, paper=compare_with_paper(result))
    if "report" in outputs:
        from metashot.evaluation.report.page import page  # Matplotlib takes a second to import

        origin = origin_of(asked, subject, data_folder(subject))
        outputs["report"].write(page(result, diagnosis, predictor, files, scored.pool, origin).encode())
    return result
