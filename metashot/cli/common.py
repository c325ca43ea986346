"""What several commands share."""

import os
import sys

from absl import flags

from metashot.configs.overrides import override
from metashot.configs.presets import preset
from metashot.configs.settings import Settings
from metashot.errors import UserError


def define_preset_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", None, "The preset.", flag_values=values)
    flags.DEFINE_string("data_dir", None, "The data root. Default: $METASHOT_DATA, else the cache.", flag_values=values)
    flags.DEFINE_multi_string("set", [], "key=value: change one setting. May be repeated.", flag_values=values)


def setting_changes(values: flags.FlagValues) -> dict[str, str]:
    changes = {}
    for assignment in values.set:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set={assignment} has no value. Write --set=key=value.")
        changes[name.strip()] = value
    return changes


def chosen_settings(values: flags.FlagValues) -> Settings:
    if not values.config:
        raise UserError("--config is missing. Name a preset, such as --config=awgim_glyphs; train --list shows all.")
    return override(preset(values.config), setting_changes(values))


def import_tensorflow_quietly() -> None:
    """Keep TensorFlow's notices from burying our messages. Setting TF_CPP_MIN_LOG_LEVEL brings them back."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ or "tensorflow" in sys.modules:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Some are written while its libraries load, before they read that variable.
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow  # noqa: F401
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
