"""Turns what earlier releases stored into today's form, at loading. No other code knows their formats.

Each function takes a record as it was read, of any version up to today's, and changes no file.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from metashot.data.caveats import Caveat, Kind, caveats_from_json, caveats_to_json
from metashot.data.names import is_class, tidied
from metashot.data.spec import DataSpec
from metashot.models.backbones.catalogue import ARCHITECTURES
from metashot.presets.catalogue import SETTINGS_CLASSES, full_budget_of
from metashot.presets.overrides import override
from metashot.presets.settings import RunSettings
from metashot.utils.files import place_digest, read_archive

Record = dict[str, Any]
# By how a sentence of 0.1 begins. It stored no kinds.
_KINDS = {
    "short run": Kind.SHORT_RUN,
    "short pre-training": Kind.SHORT_PRETRAINING,
    "pre-trained with": Kind.CHANGED_PRETRAINING,
    "stand-in": Kind.STAND_IN,
    "leak": Kind.LEAK,
    "the model was trained on": Kind.LEAK,
    "whether the extractor saw": Kind.MAY_LEAK,
    "whether the model saw": Kind.MAY_LEAK,
    "trained on": Kind.OTHER_DATA,
    "on raw pixels": Kind.RAW_PIXELS,
    "no class gives more": Kind.CAPPED_QUERIES,
}
# The presets of 0.2 that are now files of settings, each with the preset of its full budget.
_READINGS = ("plain", "deviation", "dropout", "inner_steps", "padded", "late_small", "late_large")
_TRIALS = ("plain", "fast", "softmax", "mild", "balanced", "small_batch", "longer", "together", "faster")
_FULL_BUDGETS = {f"aml_reading_{name}_cpu": "aml_omniglot_20way_1shot" for name in _READINGS}
_FULL_BUDGETS |= {f"resnet_trial_{name}_cpu": "resnet50_imagenet900" for name in _TRIALS}
_READ_DIFFERENTLY = Caveat(
    Kind.READ_DIFFERENTLY,
    "the run's data is not as the release that trained it recorded it: metashot now reads those files differently, "
    "or they have changed",
)
_CLASS_NAMES = {"AwgimNetwork": "Awgim", "LeoNetwork": "Leo"}
# Version 1 of an export had one head, with these settings beside its penalty.
_FIRST_HEAD = {"centring": "classes", "intercept": False, "balanced": True}


@dataclass(frozen=True)
class EarlierReading:
    """How the release that began a run read its data. A checkpoint stores these fields beside those of the run."""

    recorded_split: dict[str, list[str]] | None = None  # its classes, where its files now state another split
    may_be_read_differently: bool = False
    earlier_data: Record | None = None  # as it was read before this release went on with the run

    def applied_to(self, spec: DataSpec) -> DataSpec:
        return replace(spec, given_split=self.recorded_split)

    def excuse(self, recorded: Record, found: Mapping[str, Any], is_same_folder: bool) -> list[Caveat]:
        """Gives a caveat if data that differs from the `recorded` may be the same files, and else none."""
        is_excused = self.may_be_read_differently and is_read_differently(recorded, found, is_same_folder)
        return [_READ_DIFFERENTLY] if is_excused else []

    def once_resumed(self, recorded: Record, was_excused: bool) -> "EarlierReading":
        return EarlierReading(self.recorded_split, False, recorded if was_excused else self.earlier_data)

    @property
    def trained_on(self) -> list[Record]:
        """The provenance of any other reading that the run has been trained on."""
        return [self.earlier_data] if self.earlier_data else []

    @property
    def caveats(self) -> list[Caveat]:
        return [_READ_DIFFERENTLY] if self.earlier_data else []


def with_kinds(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Gives kinds to the caveats of any stored record, a backbone's and a folder of features' too."""
    known = []
    for kind, text in caveats:
        if kind == Kind.STATED:
            kind = next((kind for start, kind in _KINDS.items() if text.startswith(start)), Kind.STATED)
        known.append(Caveat(kind, text))
    return known


def _with_start_renamed(settings: Record) -> Record:
    """Renames `start_from`.

    0.1 shipped a network with plain pooling under this name, which now belongs to one that pads.
    """
    if settings.get("start_from") == "trained://aml_omniglot_20way_1shot" and settings["downsample"] == "pool":
        return settings | {"start_from": "trained://aml_omniglot_20way_1shot_cpu"}
    return settings


def _has_untidy_classes(data: Record) -> bool:
    """Recognises 0.2's classes.

    0.2 took blanks, -1 and nan for classes, let white space split one, and kept apart a class in several files.
    """
    names = [name for split in data["splits"].values() for name in split.get("class_names", ())]
    bare = [re.sub(r"^(train|val|test)-(?=\d+$)", "", tidied(name)) for name in names]
    return not all(map(is_class, names)) or len(set(bare)) < len(bare)


def _may_have_a_nameless_crane(data: Record) -> bool:
    """Recognises 0.2's tieredImageNet.

    0.2 found no WordNet id for that class of tieredImageNet's pickles, and so put it last.
    """
    return data["name"] == "tiered" and data["origin"].endswith("PNG pickles")


def checkpoint(record: Record) -> Record:
    """Upgrades a checkpoint's record, and gathers the keys of `EarlierReading` under `earlier_reading`."""
    record = _of_version_2(record)
    budget = full_budget_of(_FULL_BUDGETS.get(record["preset"]) or record["preset"])
    reading = {part.name: record[part.name] for part in fields(EarlierReading) if part.name in record}
    return {"full_budget": budget} | record | {"earlier_reading": EarlierReading(**reading)}


def _of_version_2(record: Record) -> Record:
    settings = _with_start_renamed(record["settings"])
    if record["format_version"] > 1:
        data = record["data"]
        may_differ = (
            record.get("may_be_read_differently") or _has_untidy_classes(data) or _may_have_a_nameless_crane(data)
        )
        return record | {"settings": settings, "may_be_read_differently": may_differ}
    if "backbone" in record["data"] and settings.get("backbone") in ARCHITECTURES:
        settings = settings | {"backbone": f"./{settings['backbone']}"}  # a run folder of that name
    return record | {
        "settings": settings,
        "has_keras_names": True,
        "recorded_split": _split_of_first_release(record["data"]),
        "may_be_read_differently": True,
    }


def _split_of_first_release(data: Record) -> dict[str, list[str]] | None:
    """Recovers 0.1's split.

    That release passed over most lists and split folders, but its runs recorded a user's classes by name.
    """
    if data["name"] != "folder" or "class_split" in data or data["origin"].endswith("CSV lists"):
        return None
    return {name: split["class_names"] for name, split in data["splits"].items() if "class_names" in split}


def is_read_differently(recorded: Mapping[str, Any], found: Mapping[str, Any], is_same_folder: bool) -> bool:
    """Says whether data that differs from what 0.1 recorded can still be the same files.

    That release kept copies and raw files, scaled deep images one by one, misread some lists, and took
    tieredImageNet's BGR for RGB.
    """
    if recorded.get("backbone", {}).get("digest") != found.get("backbone", {}).get("digest"):
        return False
    pairs = [(split, found["splits"].get(name, {})) for name, split in recorded["splits"].items()]
    has_same_classes = all(
        old["classes"] == new.get("classes") and old.get("class_names") in (None, new.get("class_names"))
        for old, new in pairs
    )
    if recorded["name"] in ("mini", "omniglot") or recorded["name"].endswith("_features"):
        return has_same_classes and any(new["rows"] < old["rows"] for old, new in pairs)
    if recorded["name"] == "tiered":
        return all((old["classes"], old["rows"]) == (new.get("classes"), new.get("rows")) for old, new in pairs)
    return is_same_folder or (has_same_classes and all(new["rows"] <= old["rows"] for old, new in pairs))


def renamed(stored: Mapping[str, np.ndarray], variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns the arrays of a checkpoint that `has_keras_names`, under the names of today's variables.

    Keras makes those names up anew in each process, so where they differ only the order can tell. Such a checkpoint
    also lacks what a learner held outside its model. That was never trained, so it keeps its first values.
    """
    names = [name for name in variables if "held/" not in name]
    if len(names) != len(stored):
        raise ValueError(f"it has {len(stored)} variables, where the model has {len(names)}")
    arrays = dict(stored) if set(names) == stored.keys() else dict(zip(names, stored.values(), strict=True))
    return {name: arrays[name] if name in arrays else variable.numpy() for name, variable in variables.items()}


def keras_config(config: Record) -> Record:
    """Upgrades a model's config.

    A `.keras` file of 0.1 has a learner's variables in one list, and none of its layers.
    """
    return {"flat": True, "has_stored_names": True} | config


def name_as_stored(network: Any) -> None:
    """Gives a network the name that its class had until 0.2. A `.keras` file has its weights under that name."""
    kind = type(network)
    if kind.__module__.startswith("metashot.") and (stored := _CLASS_NAMES.get(kind.__name__)):
        network.__class__ = type(stored, (kind,), {"__module__": kind.__module__})


def result(record: Record) -> Record:
    settings = _with_start_renamed(record["settings"])
    if record["steps_trained"] and record["method"] in SETTINGS_CLASSES:  # those that it lacks came later
        settings = {setting.name: setting.default for setting in fields(SETTINGS_CLASSES[record["method"]])} | settings
    if record["format_version"] > 1:
        return record | {"settings": settings}
    caveats = with_kinds(caveats_from_json(record))
    if record.get("tuning") and record["split"] in ("val", "all"):
        caveats.append(Caveat(Kind.CHOSEN_ON_SCORED, "its settings were chosen on the val classes"))
    training = {"core_hours": 0.0, "started_from": []} | record["training"]
    return record | caveats_to_json(caveats) | {"settings": settings, "training": training}


def _first_arguments(extras: Path) -> Record:
    """Recovers an export's arguments.

    Versions 1 and 2 did not keep those of their `Classifier`, so the name of its run or backbone stands in.
    """
    if (extras / "checkpoint.npz").exists():
        return {"ckpt": read_archive(extras / "checkpoint.npz", with_arrays=False)[0]["preset"]}
    if (extras / "backbone.npz").exists():
        return {"backbone": read_archive(extras / "backbone.npz", with_arrays=False)[0]["history"]["name"]}
    return {}


def _with_rows_weighed_alike(head: Record | None) -> Record | None:
    """Keeps an export's head.

    Until 0.2 these heads had no `balanced`, and gave a class with more photos more weight.
    """
    if head and head["method"] in ("ridge", "matching", "baseline_plus"):
        return head | {"settings": {"balanced": False} | head["settings"]}
    return head


def exported_settings(settings: RunSettings, export_version: int) -> RunSettings:
    """Keeps an export's learner, which until 0.2 gave a class with more photos more weight, as those heads did."""
    if export_version < 5 and "balanced" in settings.only_in_testing:
        return override(settings, {"balanced": False})
    return settings


def export(record: Record, extras: Path) -> Record:
    """Upgrades an export's record. `extras` is the folder of the record's file."""
    if record["format_version"] > 1:
        record = record | {"head": _with_rows_weighed_alike(record["head"])}
    if record["format_version"] > 3:
        return record
    if record["format_version"] == 1:
        head = None
        if old := record["logistic"]:
            settings = _FIRST_HEAD | {"penalty": 1 / old["strength"]}
            head = {"method": "logistic", "settings": settings, "gain": old["gain"], "gain_decay": old["gain_decay"]}
        record = record | {"head": head}
    later = {
        "digests": [""] * len(record["photos"]),
        "rejection": None,
        "arguments": _first_arguments(extras),
        "bits": 0,
        "sees_centre": False,
        "small_size": None,
    }
    places = [place_digest(name) for name in record["photos"]]
    record = later | record | {"places": places, "min_probability": 0.0, "confirmed": [], "classless": []}
    record["assessment"] = record["assessment"] | {"confidences": None}  # cross-validation finds them again
    return record | {"arguments": {"whole_frame": False} | record["arguments"]}


def pickled_arguments(state: Record, defaults: Record) -> Record:
    """Gives a pickled `Classifier` the arguments that came after it."""
    return defaults | state
