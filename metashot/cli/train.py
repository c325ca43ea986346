"""Meta-train a preset. The same command again resumes it.

For example: python train.py --config=awgim_mini_1shot
"""

import shlex

from absl import flags

from metashot import api
from metashot.cli.training import define_training_flags, list_or_train
from metashot.presets.catalogue import PRESETS

ARGUMENTS = "[WORD]"
define_flags = define_training_flags


def run(values: flags.FlagValues, *words: str) -> None:
    if folder := list_or_train(values, PRESETS, api.train, words):
        print(f"To test it: metashot evaluate --ckpt={shlex.quote(str(folder))}")
