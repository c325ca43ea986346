"""Score runs on the same tasks, and print their paired differences.

Each RUN is a run folder, a checkpoint or a result file. For example: metashot compare runs/first runs/second
"""

from pathlib import Path

from absl import flags

from metashot import api
from metashot.cli.common import define_scoring_flags, import_tensorflow_quietly
from metashot.files import write_json

ARGUMENTS = "RUN RUN …"


def define_flags(values: flags.FlagValues) -> None:
    define_scoring_flags(values)
    flags.DEFINE_string("json", None, "Write the comparison here.", flag_values=values)


def run(values: flags.FlagValues, *runs: str) -> None:
    from metashot.reports.comparison import summarize_comparison

    if not all(name.lower().endswith(".json") for name in runs):
        import_tensorflow_quietly()
    arguments = values.flag_values_dict()
    result_file = arguments.pop("json")
    compared = api.compare(*runs, **arguments)
    print(summarize_comparison(compared))
    if result_file:
        write_json(Path(result_file).expanduser(), compared)
