"""From runs and result files to their results on the same tasks. It refuses before it scores anything."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from metashot.data.catalogue import SOURCES
from metashot.data.labelled import ALL
from metashot.evaluation.results import Result, read_result
from metashot.experiments.comparison import check_same_tasks, on_common_tasks, source_of, tasks_of
from metashot.runs.folder import open_trained
from metashot.runs.inputs import data_root, read_inputs
from metashot.utils.errors import DataError, UserError


def source_at_usual_size(result: Result, data_dirs: Sequence[Any]) -> str:
    """A fingerprint is of decoded pixels, so it changes with their size. The images, if found, give the usual one."""
    data, split, settings = result["data"], result["split"], result["settings"]
    source, own = SOURCES.get(data["name"]), source_of(result, split)
    if not source or source.is_generated or source.by_content or data.get("backbone") or len(data["row_shape"]) < 3:
        return own
    options: dict[str, Any] = {"class_split": ALL if split == ALL else settings.get("class_split", "standard")}
    options |= {"split_seed": settings.get("split_seed", 0), "ignores_lists": "class_split" not in data}
    for data_dir in dict.fromkeys(data_dirs) if data["row_shape"][0] != source.image_size else ():
        with suppress(DataError, UserError, KeyError):
            if source.find(data_root(data_dir)[0]):
                as_scored, usual = (
                    read_inputs(data["name"], data_dir, **options, image_size=size).files.provenance()["splits"][split]
                    for size in (data["row_shape"][0], 0)
                )
                if as_scored["fingerprint"] == own:
                    return usual["fingerprint"]
    return own


def results_on_same_tasks(
    names: Sequence[str], evaluate: Callable[..., Result], data_dir: Any, **given: Any
) -> list[tuple[str, Result]]:
    """`given` has the split, seed and protocol, and any shot and query count. A result file's come before them."""
    files = {name: read_result(Path(name).expanduser()) for name in names if name.lower().endswith(".json")}
    runs = {name: open_trained(name, "compare", scored=True) for name in names if name not in files}
    tasks = tasks_of(next(iter(files.values())) if files else asdict(runs[names[0]].checkpoint.run.settings) | given)
    del tasks["way"]

    def to_be_scored(name: str) -> Result:
        run = runs[name].checkpoint.run
        return {"data": run.data, "settings": asdict(run.settings), "way": run.settings.way, **tasks}

    def check(stated: Sequence[tuple[str, Result]]) -> None:
        sources = [source_of(result, result["split"]) for _, result in stated]
        if len(set(sources)) > 1:
            data_dirs = [data_dir] if data_dir else [*(run.data_dir for run in runs.values()), None]
            sources = [source_at_usual_size(result, data_dirs) for _, result in stated]
        check_same_tasks(stated, sources)

    if all(tasks["split"] in run.checkpoint.run.data["splits"] for run in runs.values()):
        check([(name, files.get(name) or to_be_scored(name)) for name in names])
    named = [(name, files.get(name) or evaluate(name, data_dir=data_dir, **tasks)) for name in names]
    check(named)
    return on_common_tasks(named)
