"""Download and check a preset's data, so that training needs no network.

For example: metashot prepare --config=awgim_mini_1shot --data_dir=DIR
"""

from absl import flags

from metashot import api
from metashot.cli.common import chosen_settings, define_preset_flags, setting_changes

define_flags = define_preset_flags


def run(values: flags.FlagValues) -> None:
    chosen_settings(values)
    data = api.prepare(values.config, data_dir=values.data_dir, settings=setting_changes(values))
    print(f"{data['name']} is ready: {data['origin']}")
    for name, split in data["splits"].items():
        print(f"  {name:<6}{split['classes']:>6,} classes{split['rows']:>10,} rows")
    for caveat in data["caveats"]:
        print(f"Note: {caveat}")
