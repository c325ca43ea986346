"""What `train` and `pretrain` share: their flags, and the listing of presets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from absl import flags

from metashot.cli.common import chosen_settings, define_device_flag, define_preset_flags, setting_changes
from metashot.cli.listing import listing
from metashot.presets.settings import RunSettings
from metashot.utils.errors import UserError
from metashot.utils.runtime import import_tensorflow_quietly


def define_training_flags(values: flags.FlagValues) -> None:
    define_preset_flags(values)
    flags.DEFINE_string(
        "workdir", None, "The run folder; alone, a run to go on. Default: runs/PRESET.", flag_values=values
    )
    flags.DEFINE_integer("steps", None, "Train up to this step; a larger one extends a run.", flag_values=values)
    flags.DEFINE_integer("batch_size", None, "Tasks a step; in pre-training, images.", flag_values=values)
    flags.DEFINE_integer("seed", None, "Sets the initial weights, training batches and noise.", flag_values=values)
    define_device_flag(values)
    flags.DEFINE_bool(
        "list", False, "List the presets, or those with WORD; with --config, its settings.", flag_values=values
    )
    flags.DEFINE_bool("all", False, "With --list: give every preset a line.", flag_values=values)


def list_or_train(
    values: flags.FlagValues, presets: Mapping[str, RunSettings], train: Callable[..., Path], words: Sequence[str]
) -> Path | None:
    """Returns the run folder, if it trained."""
    lists_presets = values.list and not values.config
    if len(words) > lists_presets:
        raise UserError(f"Unexpected argument {words[-1]!r}. Write each flag as --name=value; --help lists them.")
    if values.all and not lists_presets:
        raise UserError("--all goes with --list, and without --config.")
    if lists_presets:
        print(listing(presets, "".join(words), values.all))
        return None
    if values.config or not values.workdir:  # a mistake is named before TensorFlow loads
        settings = chosen_settings(values, presets)
    if values.list:
        print("\n".join(f"{name}={value}" for name, value in asdict(settings).items()))
        return None
    import_tensorflow_quietly()
    given = {name: values[name].value for name in ("workdir", "data_dir", "steps", "batch_size", "seed", "device")}
    return train(values.config, **given, settings=setting_changes(values))
