"""Make one table of methods × backbones × data sets × shots, all on the same tasks. The same command resumes.

For example: metashot benchmark --methods=centroid,tim,leo_mini_1shot --datasets=mini_features --steps=500
"""

from pathlib import Path
from typing import Any

from absl import flags

from metashot.cli.common import (
    USUAL_TASKS,
    define_data_flags,
    define_device_flag,
    define_name_flags,
    define_protocol_flags,
    setting_changes,
)
from metashot.utils.errors import UserError
from metashot.utils.runtime import import_tensorflow_quietly

_LISTS = {
    "methods": ([], "Heads, presets or TOML files to train, and runs. LABEL=METHOD names a row."),
    "datasets": ([], "Data sets' names, and the paths of your own photos or features."),
    "backbones": ([], "For the heads and presets, on images. Default: a preset's own."),
    "shots": (["1", "5"], "Support rows a class. Default: 1,5."),
    "imbalance": (["none"], "Each Dirichlet's α for the query counts, as in none,2."),
}
_OF_THE_PROTOCOL = ("episodes", "sampler", "all_way", "class_names", "prompt")
_NUMBERS = {
    "seeds": (1, "Train each preset this many times, and give the spread."),
    "steps": (None, "Train each preset for this many steps: a marked short run."),
    "tasks": (None, f"How many test tasks. {USUAL_TASKS}"),
    "way": (5, "Classes a task. Default: 5."),
    "query": (15, "Queries a class. Default: 15."),
    "outliers": (0, "Add queries of this many other classes, for an AUROC."),
}


def define_flags(values: flags.FlagValues) -> None:
    for name, (default, meaning) in _LISTS.items():
        flags.DEFINE_list(name, default, meaning, flag_values=values)
    for name, (number, meaning) in _NUMBERS.items():
        flags.DEFINE_integer(name, number, meaning, flag_values=values)
    flags.DEFINE_string("split", "test", "train, val, test or all. Default: test.", flag_values=values)
    flags.DEFINE_string("reference", None, "Give each row its paired difference from this one.", flag_values=values)
    flags.DEFINE_bool("tune", False, "Choose each head's settings on the validation classes.", flag_values=values)
    flags.DEFINE_string(
        "workdir", "runs/benchmark", "For runs and tables. Default: runs/benchmark.", flag_values=values
    )
    define_protocol_flags(values)
    define_name_flags(values)
    define_data_flags(values)
    define_device_flag(values)
    flags.DEFINE_bool("print_commands", False, "Print the jobs that are left, and stop.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    import_tensorflow_quietly()
    from metashot.experiments.benchmark import Benchmark
    from metashot.experiments.formats import as_text

    try:
        shots = list(map(int, values.shots))
        imbalances = [None if text.lower() == "none" else float(text) for text in values.imbalance]
    except ValueError:
        raise UserError("--shots and --imbalance take numbers, as in --shots=1,5 --imbalance=none,2.") from None
    same: dict[str, Any] = {
        name: values[name].value
        for name in (*_NUMBERS, "split", "tune", "reference", "data_dir", "device", *_OF_THE_PROTOCOL)
    }
    chosen = values.methods, values.datasets, values.backbones, shots, imbalances
    benchmark = Benchmark(*chosen, workdir=Path(values.workdir), settings=setting_changes(values), **same)
    if values.print_commands:
        print(*benchmark.commands(), sep="\n")
        return
    print(f"\n{as_text(*benchmark.run().laid_out())}")
    print(f"\nWrote {benchmark.workdir / 'benchmark.md'}, and .tex, .csv, .png and .json beside it.")
