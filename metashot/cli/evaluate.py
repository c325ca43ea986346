"""Score a trained run, beside a nearest-centroid baseline and the paper's figure.

For example: python evaluate.py --ckpt=runs/awgim_mini_1shot
"""

from pathlib import Path

from absl import flags

from metashot import api
from metashot.cli.common import define_scoring_flags, import_tensorflow_quietly
from metashot.errors import UserError
from metashot.files import write_json
from metashot.reports.summary import summarize


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("ckpt", None, "A run folder, or a checkpoint file.", flag_values=values)
    define_scoring_flags(values)
    flags.DEFINE_integer("way", None, "Classes a task. Default: the run's.", flag_values=values)
    flags.DEFINE_string("shuffle", None, "AWGIM's Table 3: in_class or between_classes.", flag_values=values)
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
