"""Whether results are on the same tasks, so that they can be paired."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from metashot.data.catalogue import SOURCES
from metashot.evaluation.result import Result
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.settings import RunSettings
from metashot.utils.errors import MetashotError, UserError
from metashot.utils.outputs import PathLike

_OF_THE_READING = ("class_split", "split_seed", "path_column", "label_column")


class Stated(NamedTuple):
    """What a result says of its tasks, or a run that is still to be scored."""

    name: str
    data: dict[str, Any]
    settings: dict[str, Any]
    tasks: dict[str, Any]


def source_of(result: Result | Stated, split: str) -> str:
    """Gives a key that is equal for the same images, as pixels or as any backbone's features of them."""
    data = result.data
    if getattr(SOURCES.get(data["name"]), "is_generated", False):
        return data["origin"]
    return data.get("images", {}).get(split) or data["splits"][split]["fingerprint"]


def tasks_of(result: Result) -> dict[str, Any]:
    keys = ("way", "split", "shot", "query", "seed", "imbalance", "outliers", "episodes", "sampler", "all_way")
    tasks = {key: getattr(result, key) for key in keys}
    return tasks | dict.fromkeys(("way", "shot", "query")) if result.sampler or result.episodes else tasks


def _source_at_usual_size(stated: Stated, places: Sequence[PathLike | None]) -> str:
    """Finds `source_of` at the usual size.

    A fingerprint is of decoded pixels, so it changes with their size. The images, if found, give the usual one.
    """
    data, split = stated.data, stated.tasks["split"]
    source, own = SOURCES.get(data["name"]), source_of(stated, split)
    if not source or source.is_generated or source.by_content or data.get("backbone") or len(data["row_shape"]) < 3:
        return own
    if data["row_shape"][0] == source.image_size:
        return own
    reading = {name: stated.settings[name] for name in _OF_THE_READING if name in stated.settings}
    for place in dict.fromkeys(places):
        with suppress(MetashotError, KeyError):
            spec = replace(
                resolve_data(RunSettings(dataset=data["name"], **reading), place, split=split), downloads=False
            )
            as_scored, usual = (
                read_inputs(replace(spec, image_size=size)).files.provenance()["splits"][split]
                for size in (data["row_shape"][0], 0)
            )
            if as_scored["fingerprint"] == own:
                return usual["fingerprint"]
    return own


def _why_sources_differ(first: Stated, second: Stated, split: str) -> str:
    for setting, default in (("class_split", "standard"), ("split_seed", 0)):
        one, other = (stated.settings.get(setting, default) for stated in (first, second))
        if one != other:
            return f"their classes were split differently, with {setting} {one} and {other}"
    described = (
        "{name} ({origin}; {classes} classes, {rows:,} rows)".format(**stated.data, **stated.data["splits"][split])
        for stated in (first, second)
    )
    return f"their {split} splits are not known to be the same source images: {' and '.join(described)}"


def check_same_tasks(all_stated: Sequence[Stated], places: Sequence[PathLike | None]) -> None:
    """Refuses results that cannot be paired.

    `places` are where the images may be, in case they were scored at different sizes.
    """
    sources = [source_of(stated, stated.tasks["split"]) for stated in all_stated]
    if all(stated.tasks["episodes"] for stated in all_stated):  # the file names the rows, in any features of them
        sources = [""] * len(sources)
    if len(set(sources)) > 1:
        sources = [_source_at_usual_size(stated, places) for stated in all_stated]
    first = all_stated[0]
    for stated, source in zip(all_stated, sources, strict=True):
        differing = [key for key, value in first.tasks.items() if value != stated.tasks[key]]
        causes = [f"{key} is {first.tasks[key]} and {stated.tasks[key]}" for key in differing]
        if source != sources[0] and "split" not in differing:
            causes.append(_why_sources_differ(first, stated, first.tasks["split"]))
        if causes:
            raise UserError(
                f"{first.name} and {stated.name} cannot be paired, as their tasks differ: {'; '.join(causes)}. "
                "Compare runs on the same images and way, or evaluate each by itself."
            )
