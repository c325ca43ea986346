"""Meta-train a preset. The same command again resumes it.

For example: python train.py --config=awgim_mini_1shot
"""

import shlex
from dataclasses import asdict

from absl import flags

from metashot import api
from metashot.cli.common import chosen_settings, define_preset_flags, import_tensorflow_quietly, setting_changes
from metashot.configs.presets import PRESETS


def define_flags(values: flags.FlagValues) -> None:
    define_preset_flags(values)
    flags.DEFINE_string("workdir", None, "The run folder. Default: runs/PRESET.", flag_values=values)
    flags.DEFINE_integer("steps", None, "Train up to this step; a larger one extends a run.", flag_values=values)
    flags.DEFINE_integer("batch_size", None, "Tasks a step.", flag_values=values)
    flags.DEFINE_integer("seed", None, "Sets the initial weights, training tasks and noise.", flag_values=values)
    flags.DEFINE_bool("list", False, "List the presets; with --config, that preset's settings.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    if values.list and not values.config:
        width = max(map(len, PRESETS))
        for name, preset in PRESETS.items():
            budget = f"{preset.steps:,} steps of {preset.batch_size} tasks"
            print(f"{name:<{width}}  {preset.dataset}, {preset.way}-way {preset.shot}-shot, {budget}")
        return
    settings = chosen_settings(values)
    if values.list:
        print("\n".join(f"{name}={value}" for name, value in asdict(settings).items()))
        return
    import_tensorflow_quietly()
    folder = api.train(
        values.config,
        workdir=values.workdir,
        data_dir=values.data_dir,
        steps=values.steps,
        batch_size=values.batch_size,
        seed=values.seed,
        settings=setting_changes(values),
    )
    print(f"To test it: metashot evaluate --ckpt={shlex.quote(str(folder))}")
