"""How a page names what was scored, so that two pages differ and neither gives away the user's folders."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metashot.evaluation.request import EvaluationRequest
from metashot.evaluation.result import Result
from metashot.evaluation.subjects import Subject
from metashot.runs.opening import is_path


class Origin(NamedTuple):
    run: str | None  # the name of its folder or file
    data: Path
    folder: Path  # of the data's files
    changes: Mapping[str, object]
    paths: Sequence[Path]  # all that the page must not give away

    def name_of_file(self, name: str) -> str:
        """Names a file from the data set's folder; or by its last two parts, if it lies elsewhere."""
        path = Path(name)
        if path.absolute().is_relative_to(self.folder.absolute()):
            return path.absolute().relative_to(self.folder.absolute()).as_posix()
        return "/".join(path.parts[-2:]) if path.is_absolute() else name

    def without_folders(self, text: str) -> str:
        """Cuts the user's paths down to their names, wherever a note or a name quotes one."""
        forms = {form for path in self.paths for form in (path.absolute(), path.resolve()) if form.name}
        for path in sorted(forms, reverse=True):
            text = text.replace(str(path), path.name)
        return text

    def heading(self, result: Result) -> tuple[str, str]:
        """Names the method and the data; and then all else in which two pages may differ."""
        data = self.data.resolve().name if result.data["name"] in ("folder", "features") else result.data["name"]
        backbone = result.data.get("backbone")
        details = [
            *([f"on {backbone['name']}"] if backbone else []),
            *(f"{name}={value}" for name, value in self.changes.items()),
            f"seed {result.seed}",
            f"result {str(result.key)[:6]}",
        ]
        method = f"{result.preset} on {self.run}" if self.run and not result.trained_on else self.run or result.preset
        return f"{method} on {data}", self.without_folders(", ".join(details))


def origin_of(asked: EvaluationRequest, subject: Subject, folder: Path) -> Origin:
    root = subject.inputs.spec.root
    backbone = subject.inputs.backbone
    named: list[Any] = [
        asked.ckpt,
        asked.backbone,
        backbone and backbone.history.name,
        *vars(subject.task_settings).values(),
    ]
    paths = [Path(name) for name in named if is_path(name) and os.path.isabs(name)]
    run = Path(asked.ckpt).resolve().name if is_path(asked.ckpt) else None
    return Origin(run, root, folder, asked.changes, [root, folder, Path.cwd(), Path.home(), *paths])
