"""Write a backbone's features of some images, for AWGIM. The same command again resumes.

For example: metashot embed --backbone=runs/conv4_mini --images=data/miniimagenet --out=features
"""

import shlex

from absl import flags

from metashot import api
from metashot.cli.common import define_device_flag, print_provenance
from metashot.utils.errors import UserError
from metashot.utils.runtime import import_tensorflow_quietly

_REQUIRED = {
    "backbone": "A run, hf://NAME, trained://NAME or a .keras file.",
    "images": "One data set's folder, or glyphs.",
    "out": "The folder for the features.",
}


def define_flags(values: flags.FlagValues) -> None:
    for name, meaning in _REQUIRED.items():
        flags.DEFINE_string(name, None, meaning, flag_values=values)
    flags.DEFINE_integer("image_size", 0, "Pixels a side. Default: the backbone's own.", flag_values=values)
    flags.DEFINE_integer("split_seed", 0, "Divides classes that have no split folders.", flag_values=values)
    flags.DEFINE_string("class_split", "standard", "Or random, or a folder of lists.", flag_values=values)
    define_device_flag(values)


def run(values: flags.FlagValues) -> None:
    for name, meaning in _REQUIRED.items():
        if not values[name].value:
            raise UserError(f"--{name} is missing. {meaning}")
    import_tensorflow_quietly()
    print_provenance(api.embed(**values.flag_values_dict()))
    print(f"To train on them: metashot train --config=awgim_mini_1shot --data_dir={shlex.quote(values.out)}")
