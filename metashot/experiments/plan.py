"""Which jobs one of the papers' tables needs. It needs no TensorFlow."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from metashot.evaluation.papers import Cell, Experiment, papers_backbone
from metashot.evaluation.request import EvaluationRequest, usual_tasks
from metashot.experiments.jobs import Job, Training
from metashot.presets.catalogue import ALL_PRESETS, PRESETS, role_of
from metashot.presets.overrides import default_workdir, override
from metashot.utils.errors import UserError, did_you_mean

_OF_THE_TASKS = {"dataset", "way", "shot", "query", "class_split", "split_seed"}
_POINTS_A_CURVE, _TASKS_TO_MONITOR = 20, 200


@dataclass(frozen=True)
class ReproductionRequest:
    workdir: Path
    data_dir: str | None = None
    steps: int | None = None
    seeds: int = 1
    tasks: int | None = None
    changes: Mapping[str, object] = field(default_factory=dict)  # for each row that has the setting
    only: str = ""  # what the name of a preset must contain for it to run
    device: str = "auto"
    budget: str = "paper"


def _named(request: ReproductionRequest, preset: str, changes: Mapping[str, object], steps: int) -> Path:
    """Names a folder as `train.py` would, so that its runs are found."""
    settings = override(ALL_PRESETS[preset], {**changes, "steps": steps})
    return request.workdir / default_workdir(preset, settings, list(changes)).name


def _pretraining(name: str, request: ReproductionRequest) -> Training:
    """Plans a pre-training.

    A short one has its own folder: RAML's runs copy their backbone, and would not follow it if it trained on.
    """
    folder = request.workdir / (f"{name}-steps={request.steps}" if request.steps else name)
    steps = request.steps or ALL_PRESETS[name].steps
    return Training(name, {}, steps, folder, request.data_dir, request.device, extends=False)


def _training(experiment: Experiment, cell: Cell, preset: str, seed: int, request: ReproductionRequest) -> Training:
    base, papers = PRESETS[preset], papers_backbone(preset)
    wanted = {**experiment.protocol, **request.changes, "seed": seed}
    steps = wanted.pop("steps", base.steps)
    steps = base.steps if base.is_baseline else request.steps or steps
    if experiment.shows == "curves":
        wanted.setdefault("validate_every", min(base.validate_every, max(1, steps // _POINTS_A_CURVE)))
    # In a table with pre-trained rows, a backbone is meant for those.
    if cell.keeps_backbone or (not papers and any("backbone" in row for row in experiment.rows)):
        wanted.pop("backbone", None)
    known = asdict(base)
    names = known.keys() & wanted.keys() & ({*_OF_THE_TASKS, "backbone"} if base.is_baseline else known.keys())
    budget = {"steps": steps}  # a schedule is checked against these steps, and not against the preset's
    names -= override(base, {name: wanted[name] for name in names} | budget).unused.keys()
    chosen = asdict(override(base, {name: wanted[name] for name in names} | budget))
    changes = {name: chosen[name] for name in sorted(names) if chosen[name] != known[name]}

    folder, pretraining = _named(request, preset, changes, steps), None
    if papers and not chosen["backbone"]:
        pretraining = _pretraining(papers, request)
        folder = _named(request, preset, changes | {"backbone": pretraining.folder.name}, steps)
        changes["backbone"] = str(pretraining.folder)
    if changes.get("train_on_val"):  # its validation then chooses no checkpoint
        changes = {"validation_tasks": _TASKS_TO_MONITOR} | changes
    return Training(preset, changes, steps, folder, request.data_dir, request.device, pretraining)


def _job(experiment: Experiment, cell: Cell, preset: str, seed: int, request: ReproductionRequest) -> Job:
    training = _training(experiment, cell, preset, seed, request)
    # Naming the data set lets a run be scored although its test split has changed since.
    evaluation = EvaluationRequest(dataset=training.settings.dataset, data_dir=request.data_dir, device=request.device)
    if training.settings.source.needs_data_dir:
        split = {name: training.changes[name] for name in ("class_split", "split_seed") if name in training.changes}
        evaluation = replace(evaluation, settings=split)
    tasks = request.tasks or usual_tasks(training.is_on_fixed_features)
    file = Path("results", f"{cell.shuffle or 'test'}-{training.steps}steps-{tasks}tasks.json")
    return Job(cell.label, replace(evaluation, tasks=tasks, shuffle=cell.shuffle), file, training)


def plan(experiment: Experiment, request: ReproductionRequest) -> list[tuple[Cell, list[Job]]]:
    """Lists each cell of ours, with its job for each seed."""
    cells = [(cell, cell.preset) for cell in experiment.cells() if cell.preset]
    known = {name for _, preset in cells for name in asdict(PRESETS[preset])}
    for name in request.changes:
        if name in ("steps", "seed"):
            raise UserError(f"--set: use --{name.rstrip('s')}s=N in place of {name}.")
        if name not in known:
            raise UserError(f"--set: no row of {experiment.name} has a setting {name!r}.{did_you_mean(name, known)}")
    if not any(request.only in preset for _, preset in cells):
        raise UserError(f"--only: no preset of {experiment.name} contains {request.only!r}. One is {cells[0][1]}.")
    on_a_cpu, planned = request.budget == "cpu", []
    for cell, preset in cells:
        chosen = role_of(preset).on_a_cpu if on_a_cpu else preset
        if chosen:
            seeds = range(1 if PRESETS[chosen].is_baseline else request.seeds)
            planned.append((cell, [_job(experiment, cell, chosen, seed, request) for seed in seeds]))
    if not planned:
        raise UserError(
            f"--budget=cpu: no row of {experiment.name} has a preset for a CPU. Use --steps for a short run."
        )
    return planned
