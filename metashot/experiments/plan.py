"""Which runs a table needs, and where they lie. It needs no TensorFlow."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from metashot.evaluation.papers import Cell, Experiment, papers_backbone
from metashot.presets.catalogue import ALL_PRESETS, PRESETS, role_of
from metashot.presets.overrides import default_workdir, override
from metashot.presets.settings import RunSettings
from metashot.runs.folder import RunFolder
from metashot.utils.errors import UserError, did_you_mean

_OF_THE_TASKS = {"dataset", "way", "shot", "query", "class_split", "split_seed"}
_POINTS_A_CURVE, _TASKS_TO_MONITOR = 20, 200


@dataclass(frozen=True)
class Request:
    workdir: Path
    data_dir: str | None = None
    steps: int | None = None
    seeds: int = 1
    tasks: int = 600
    changes: Mapping[str, object] = field(default_factory=dict)  # for each row that has the setting
    only: str = ""  # what the name of a preset must contain for it to run
    device: str = "auto"
    budget: str = "paper"


@dataclass(frozen=True)
class Run:
    preset: str
    changes: dict[str, object]
    steps: int
    tasks: int  # to test on
    folder: Path
    pretraining: "Run | None" = None  # which makes its backbone

    @property
    def settings(self) -> RunSettings:
        return override(ALL_PRESETS[self.preset], {**self.changes, "steps": self.steps})

    @property
    def steps_done(self) -> int:
        return RunFolder(self.folder).step

    def file(self, name: str | None = None) -> Path:
        """Of its result; with a name, of a shuffle's result or an analysis."""
        return self.folder / "results" / f"{name or 'test'}-{self.steps}steps-{self.tasks}tasks.json"


def _named(request: Request, preset: str, changes: Mapping[str, object]) -> Path:
    """As `train.py` would name it, so that its runs are found."""
    return request.workdir / default_workdir(preset, override(ALL_PRESETS[preset], changes), list(changes)).name


def _with_steps(folder: Path, steps: int) -> Path:
    return folder.with_name(f"{folder.name}-steps={steps}")


def _pretraining(name: str, request: Request) -> Run:
    """A short one has its own folder: RAML's runs copy their backbone, and would not follow it if it trained on."""
    folder = _with_steps(request.workdir / name, request.steps) if request.steps else request.workdir / name
    return Run(name, {}, request.steps or ALL_PRESETS[name].steps, request.tasks, folder)


def _run(experiment: Experiment, cell: Cell, preset: str, seed: int, request: Request) -> Run:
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
    names -= override(base, {name: wanted[name] for name in names}).unused.keys()
    chosen = asdict(override(base, {name: wanted[name] for name in names}))
    changes = {name: chosen[name] for name in sorted(names) if chosen[name] != known[name]}

    run = Run(preset, changes, steps, request.tasks, _named(request, preset, changes))
    if changes.get("train_on_val"):  # its validation then chooses no checkpoint
        run = replace(run, changes={"validation_tasks": _TASKS_TO_MONITOR} | changes)
    if papers and not chosen["backbone"]:
        pretraining = _pretraining(papers, request)
        folder = _named(request, preset, changes | {"backbone": pretraining.folder.name})
        run = replace(
            run, changes=changes | {"backbone": str(pretraining.folder)}, folder=folder, pretraining=pretraining
        )
    has_gone_past = not run.file().exists() and run.steps_done > steps
    return replace(run, folder=_with_steps(run.folder, steps)) if has_gone_past else run


def plan(experiment: Experiment, request: Request) -> list[tuple[Cell, list[Run]]]:
    """Each cell of ours, with its run for each seed."""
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
        if PRESETS[preset].is_baseline:
            planned.append((cell, [_run(experiment, cell, preset, 0, request)]))
        elif chosen:
            planned.append((cell, [_run(experiment, cell, chosen, seed, request) for seed in range(request.seeds)]))
    if on_a_cpu and not any(role_of(preset).on_a_cpu for _, preset in cells):
        raise UserError(
            f"--budget=cpu: no row of {experiment.name} has a preset for a CPU. Use --steps for a short run."
        )
    return planned


def commands(work: list[tuple[Cell, Run]], request: Request) -> Iterator[str]:
    """One shell line for each job. Runs that wait for the same pre-training share a line."""
    common = [f"--data_dir={request.data_dir}"] * bool(request.data_dir)
    common += [f"--device={request.device}"] * (request.device != "auto")

    def training(command: str, run: Run) -> list[str]:
        changes = (f"--set={name}={value}" for name, value in run.changes.items())
        return [command, f"--config={run.preset}", f"--workdir={run.folder}", f"--steps={run.steps}", *changes]

    jobs: dict[Path, list[list[str]]] = {}
    for cell, run in work:
        evaluation = ["evaluate", f"--ckpt={run.folder}", f"--tasks={run.tasks}", f"--json={run.file(cell.shuffle)}"]
        job = jobs.setdefault((run.pretraining or run).folder, [])
        job += [training("pretrain", run.pretraining)] if run.pretraining else []
        job += [training("train", run), evaluation + [f"--shuffle={cell.shuffle}"] * bool(cell.shuffle)]
    for job in jobs.values():
        yield " && ".join(dict.fromkeys(shlex.join(["metashot", *command, *common]) for command in job))
