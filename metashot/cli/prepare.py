"""Download and check a preset's data, so that training needs no network.

For example: metashot prepare --config=awgim_mini_1shot --data_dir=DIR
"""

from absl import flags

from metashot import api
from metashot.cli.common import chosen_settings, define_preset_flags, print_provenance, setting_changes
from metashot.presets.catalogue import ALL_PRESETS
from metashot.utils.runtime import import_tensorflow_quietly

define_flags = define_preset_flags


def run(values: flags.FlagValues) -> None:
    if getattr(chosen_settings(values, ALL_PRESETS), "is_pretrained", False):
        import_tensorflow_quietly()
    print_provenance(api.prepare(values.config, data_dir=values.data_dir, settings=setting_changes(values)))
