"""From runs and result files to their results on the same tasks. It refuses before it scores anything."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from metashot.configs.image_settings import PixelSettings
from metashot.inputs import load_inputs, usual_size
from metashot.reports.comparison import check_same_tasks, source_of
from metashot.reports.results import Result, read_result
from metashot.training.run_folder import Trained, open_trained


def _source_at_usual_size(trained: Trained, data_dir: Any, split: str) -> str:
    """A fingerprint is of decoded pixels, so it changes with their size. So does the order of Omniglot's rows."""
    run, settings = trained.checkpoint.run, trained.checkpoint.run.settings
    data, size = run.data, usual_size(settings.dataset)
    keeps_order = settings.dataset not in ("glyphs", "omniglot")
    if isinstance(settings, PixelSettings) and settings.image_size != size and keeps_order:
        data = load_inputs(
            run.preset, replace(settings, image_size=size), data_dir or trained.data_dir
        ).dataset.provenance()
    return source_of({"data": data}, split)


def results_on_same_tasks(
    names: Sequence[str], evaluate: Callable[..., Result], data_dir: Any, **given: Any
) -> list[tuple[str, Result]]:
    """`given` has the split and seed, and any shot and query count. A result file's tasks come before them."""
    files = {name: read_result(Path(name).expanduser()) for name in names if name.lower().endswith(".json")}
    runs = {name: open_trained(Path(name).expanduser(), "compare", scored=True) for name in names if name not in files}
    first = next(iter(files.values())) if files else asdict(runs[names[0]].checkpoint.run.settings) | given
    tasks = {key: first[key] for key in ("shot", "query", "split", "seed")}

    def to_be_scored(name: str) -> Result:
        run = runs[name].checkpoint.run
        return {"data": run.data, "settings": asdict(run.settings), "way": run.settings.way, **tasks}

    stated = [(name, files.get(name) or to_be_scored(name)) for name in names]
    sources = [source_of(result, tasks["split"]) for _, result in stated]
    if len(set(sources)) > 1:
        sources = [
            _source_at_usual_size(runs[name], data_dir, tasks["split"]) if name in runs else source
            for name, source in zip(names, sources, strict=True)
        ]
    check_same_tasks(stated, sources)
    return [(name, files.get(name) or evaluate(name, data_dir=data_dir, **tasks)) for name in names]
