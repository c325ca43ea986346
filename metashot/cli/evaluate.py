"""Score a trained run, beside a nearest-centroid baseline and the paper's figure.

For example: python evaluate.py --ckpt=runs/awgim_mini_1shot
"""

from pathlib import Path

from absl import flags

from metashot import api
from metashot.cli.common import define_device_flag, import_tensorflow_quietly
from metashot.errors import UserError
from metashot.files import write_json
from metashot.reports.summary import summarize


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("ckpt", None, "A run folder, or a checkpoint file.", flag_values=values)
    flags.DEFINE_string("data_dir", None, "The data root. Default: the run's.", flag_values=values)
    flags.DEFINE_string("split", "test", "train, val or test. Default: test.", flag_values=values)
    flags.DEFINE_integer("tasks", 600, "How many tasks. Default: 600.", flag_values=values)
    flags.DEFINE_integer("way", None, "Classes a task. Default: the run's.", flag_values=values)
    flags.DEFINE_integer("shot", None, "Support rows a class. Default: the run's.", flag_values=values)
    flags.DEFINE_integer("query", None, "Queries a class. Default: the run's.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Chooses the tasks. Default: 0, for every run.", flag_values=values)
    flags.DEFINE_bool("inductive", False, "Let no query see another.", flag_values=values)
    define_device_flag(values)
    flags.DEFINE_string("json", None, "Write the result file here.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    if not values.ckpt:
        raise UserError("--ckpt is missing. Name a run folder, such as --ckpt=runs/awgim_glyphs.")
    import_tensorflow_quietly()
    arguments = values.flag_values_dict()
    result_file = arguments.pop("json")
    result = api.evaluate(**arguments)
    print(summarize(result))
    if result_file:
        write_json(Path(result_file).expanduser(), result)
