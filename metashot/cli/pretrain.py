"""Pre-train a backbone on labelled images. The same command again resumes it.

For example: python pretrain_representation.py --config=conv4_mini
"""

import shlex

from absl import flags

from metashot import api
from metashot.cli.training import define_training_flags, list_or_train
from metashot.presets.catalogue import PRETRAINING_PRESETS

ARGUMENTS = "[WORD]"
define_flags = define_training_flags


def run(values: flags.FlagValues, *words: str) -> None:
    if folder := list_or_train(values, PRETRAINING_PRESETS, api.pretrain, words):
        quoted = shlex.quote(str(folder))
        print(f"To use it: --set=backbone={quoted} with any method, or --backbone={quoted} with a head")
