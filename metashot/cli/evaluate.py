"""Score a trained run or a head, beside a nearest-centroid baseline and any paper's figure.

For example: python evaluate.py --ckpt=runs/awgim_mini_1shot
         or: python evaluate.py --method=simpleshot --dataset=photos --backbone=trained://conv4_mini
"""

import pkgutil

from absl import flags

from metashot import api, heads
from metashot.cli.common import define_name_flags, define_scoring_flags, define_set_flag, setting_changes
from metashot.evaluation.result import Result
from metashot.evaluation.summary import summarize
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, json_with, real
from metashot.utils.runtime import import_tensorflow_quietly

# By their files, since their classes would load TensorFlow.
_SHARED = ("base", "catalogue", "conditioning", "fine_tuning", "named", "predictor")
_HEADS = [module.name for module in pkgutil.iter_modules(heads.__path__) if module.name not in _SHARED]


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("ckpt", None, "A run folder, a checkpoint file, or trained://NAME.", flag_values=values)
    flags.DEFINE_string("method", None, f"A head: {' '.join(_HEADS)}.", flag_values=values)
    flags.DEFINE_string(
        "dataset", None, "A data set, or the path of photos or features. Default: the run's.", flag_values=values
    )
    flags.DEFINE_string(
        "backbone",
        None,
        "For a head with no run: a run, hf://NAME, a .keras file, or FILE.onnx@SCALE.",
        flag_values=values,
    )
    define_set_flag(values)
    flags.DEFINE_bool("tune", False, "Choose the head's settings on the validation classes.", flag_values=values)
    define_scoring_flags(values)
    flags.DEFINE_integer("way", None, "Classes a task. Default: the run's.", flag_values=values)
    flags.DEFINE_string("shuffle", None, "AWGIM's Table 3: in_class or between_classes.", flag_values=values)
    flags.DEFINE_string("json", None, "Write the result file here.", flag_values=values)
    flags.DEFINE_string("predictions", None, "Write each query's prediction to this CSV file.", flag_values=values)
    define_name_flags(values)
    flags.DEFINE_string("save_episodes", None, "Write the scored tasks to this JSON file.", flag_values=values)
    flags.DEFINE_string("report", None, "Write a page that shows the mistakes to this HTML file.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    arguments = {name: value for name, value in values.flag_values_dict().items() if name not in ("json", "set")}
    inputs = values.ckpt, values.data_dir, values.dataset, values.backbone, values.episodes, values.class_names
    target = OutputFile(values.json, Flag("json"), json_with("per_task"), inputs) if values.json else None
    for flag in ("predictions", "save_episodes", "report"):
        if target and arguments[flag] and real(arguments[flag]) == real(values.json):
            raise UserError(f"--json and --{flag} would overwrite each other. Give them separate places.")
    import_tensorflow_quietly()
    result = api.evaluate(**arguments, settings=setting_changes(values))
    print(summarize(Result.from_json(result)))
    if target:
        target.write(result)
