"""Score runs on the same tasks, and print their paired differences.

Each RUN is a run folder, a checkpoint or a result file. For example: metashot compare runs/first runs/second
"""

from absl import flags

from metashot import api
from metashot.cli.common import define_scoring_flags
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, json_with
from metashot.utils.runtime import import_tensorflow_quietly

ARGUMENTS = "RUN RUN …"


def define_flags(values: flags.FlagValues) -> None:
    define_scoring_flags(values)
    flags.DEFINE_string("json", None, "Write the comparison here.", flag_values=values)
    flags.DEFINE_string("out", None, "Write OUT.md, OUT.tex, OUT.csv and a plot, OUT.png.", flag_values=values)


def run(values: flags.FlagValues, *runs: str) -> None:
    from metashot.experiments.compare import summarize_comparison

    target = (
        OutputFile(values.json, Flag("json"), json_with("differences"), (*runs, values.data_dir))
        if values.json
        else None
    )
    if not all(name.lower().endswith(".json") for name in runs):
        import_tensorflow_quietly()
    arguments = values.flag_values_dict()
    del arguments["json"]
    compared = api.compare(*runs, **arguments)
    print(summarize_comparison(compared))
    if target:
        target.write(compared)
