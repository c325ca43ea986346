"""What several commands share."""

from collections.abc import Mapping
from typing import Any

from absl import flags

from metashot.inputs.resolving import with_dataset_located
from metashot.presets.catalogue import preset
from metashot.presets.overrides import override
from metashot.presets.settings import RunSettings
from metashot.presets.settings_file import read_config
from metashot.utils.errors import UserError

USUAL_TASKS = "Default: 10,000 on fixed features, else 600."


def define_preset_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", None, "The preset, or a TOML file of settings.", flag_values=values)
    define_data_flags(values)


def define_data_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data_dir", None, "The data root. Default: $METASHOT_DATA, else the cache.", flag_values=values)
    define_set_flag(values)


def define_set_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("set", [], "key=value: change one setting. May be repeated.", flag_values=values)


def define_device_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string("device", "auto", "auto, cpu or gpu. Default: a GPU if there is one.", flag_values=values)


def define_protocol_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("episodes", None, "Score the tasks of this JSON file.", flag_values=values)
    flags.DEFINE_string("sampler", None, "meta_dataset, for 600 tasks of varying way and shot.", flag_values=values)
    flags.DEFINE_bool(
        "all_way", False, "Draw train rows of every class, and score the whole test part. 3 draws.", flag_values=values
    )


def define_name_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("class_names", None, "A CSV or text file of each class and its words.", flag_values=values)
    flags.DEFINE_string("prompt", None, 'The text around a name. Default: "a photo of {}."', flag_values=values)


def define_scoring_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data_dir", None, "The data root. Default: the run's.", flag_values=values)
    flags.DEFINE_string("split", "test", "train, val, test or all. Default: test.", flag_values=values)
    flags.DEFINE_integer("tasks", None, f"How many tasks. {USUAL_TASKS}", flag_values=values)
    flags.DEFINE_integer("shot", None, "Support rows a class. Default: the run's.", flag_values=values)
    flags.DEFINE_integer("query", None, "Queries a class. Default: the run's.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Chooses the tasks. Default: 0, for every run.", flag_values=values)
    flags.DEFINE_float("imbalance", None, "Uneven query counts: the Dirichlet's α, such as 2.", flag_values=values)
    flags.DEFINE_integer("outliers", 0, "Add queries of this many other classes, for an AUROC.", flag_values=values)
    flags.DEFINE_bool("inductive", False, "Let no query see another.", flag_values=values)
    define_protocol_flags(values)
    define_device_flag(values)


def setting_changes(values: flags.FlagValues) -> dict[str, str]:
    changes: dict[str, str] = {}
    for assignment in values.set:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set={assignment} has no value. Write --set=key=value.")
        if changes.setdefault(name.strip(), value) != value:
            raise UserError(f"--set gives {name.strip()} twice, as {changes[name.strip()]} and {value}. Give it once.")
    return changes


def chosen_settings(values: flags.FlagValues, presets: Mapping[str, RunSettings]) -> RunSettings:
    if not values.config:
        raise UserError("--config is missing. Name a preset; `train --list` and `pretrain --list` show them all.")
    flagged = {name: values[name].value for name in ("steps", "batch_size", "seed") if name in values}
    given = {name: value for name, value in flagged.items() if value is not None}
    config = read_config(values.config)
    changes, _ = with_dataset_located(config.changes | setting_changes(values), values.data_dir)
    return override(preset(config.preset, presets), changes | given)


def print_provenance(data: Mapping[str, Any]) -> None:
    through = (
        ", through {name} ({revision}) at {image_size} pixels".format(**data["backbone"]) if "backbone" in data else ""
    )
    print(f"{data['name']} is ready: {data['origin']}{through}")
    for name, split in data["splits"].items():
        print(f"  {name:<6}{split['classes']:>6,} classes{split['rows']:>10,} rows")
    if "class_split" in data:
        print(f"The split of the classes: {data['class_split']}")
    for caveat in data["caveats"]:
        print(f"Note: {caveat}")
