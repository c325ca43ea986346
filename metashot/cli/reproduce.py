"""Make one of the papers' tables or figures: train what is missing, and print our figures beside theirs.

For example: metashot reproduce awgim_table3 --steps=500
"""

import sys
from pathlib import Path

from absl import flags

from metashot.cli.common import USUAL_TASKS, define_data_flags, define_device_flag, setting_changes
from metashot.evaluation.papers import experiment, experiments
from metashot.presets.limits import DEVICES, MAX_TASKS, check_choice, check_range
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.utils.outputs import OutputFile, json_with
from metashot.utils.runtime import import_tensorflow_quietly

ARGUMENTS = "NAME"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", "runs", "The folder of run folders. Default: runs.", flag_values=values)
    define_data_flags(values)
    flags.DEFINE_integer("steps", None, "Train each row for this many steps: a marked short run.", flag_values=values)
    flags.DEFINE_string("budget", "paper", "paper, or cpu for the presets that a CPU can finish.", flag_values=values)
    flags.DEFINE_integer("seeds", 1, "Train each row this many times, and give the spread.", flag_values=values)
    flags.DEFINE_integer("tasks", None, f"Test tasks. {USUAL_TASKS}", flag_values=values)
    flags.DEFINE_string("only", "", "Run only the rows whose preset's name contains this.", flag_values=values)
    define_device_flag(values)
    flags.DEFINE_bool(
        "print_commands", False, "Print the jobs that are left, one a line, and stop.", flag_values=values
    )
    flags.DEFINE_bool("list", False, "List the tables and figures.", flag_values=values)


def run(values: flags.FlagValues, *names: str) -> int | None:
    if values.list:
        print("\n".join(f"{name:<15}{known.source}: {known.title}" for name, known in experiments().items()))
        return None
    if len(names) != 1:
        raise UserError("Name one table or figure, as in `metashot reproduce awgim_table3`. --list shows them.")
    chosen = experiment(names[0])
    check_range("--steps", 1 if values.steps is None else values.steps, 1, 1e9)
    check_range("--seeds", values.seeds, 1, 100)
    check_range("--tasks", 2 if values.tasks is None else values.tasks, 2, MAX_TASKS)
    check_choice("--device", values.device, DEVICES)
    check_choice("--budget", values.budget, ("paper", "cpu"))

    import_tensorflow_quietly()
    from metashot.experiments import formats, plots, tables
    from metashot.experiments.plan import ReproductionRequest
    from metashot.experiments.reproduction import Reproduction
    from metashot.experiments.table_files import TableFiles

    given = {
        name: getattr(values, name) for name in ("data_dir", "steps", "seeds", "tasks", "only", "device", "budget")
    }
    request = ReproductionRequest(Path(values.workdir).expanduser(), changes=setting_changes(values), **given)
    reproduction = Reproduction(chosen, request)
    if values.print_commands:
        print(*reproduction.commands(), sep="\n")
        print("When these have run, the same command without --print_commands gathers them.", file=sys.stderr)
        return None
    stem = request.workdir / "tables" / (chosen.name + ("_cpu" if request.budget == "cpu" else ""))
    record = OutputFile(stem.with_suffix(".json"), Flag("workdir"), json_with("findings"))
    files = TableFiles(stem, Flag("workdir"), record=record.path)
    print(reproduction.forecast(), flush=True)
    outcome = reproduction.run()
    layout = tables.laid_out(outcome)
    print(f"\n{formats.as_text(*layout)}")
    for problem in dict.fromkeys(finding.problem for finding in outcome.findings.values() if finding.problem):
        print(f"- Not run: {problem}")  # of this machine, so in no file
    if not outcome.found():
        raise UserError(f"No row of {chosen.name} could be run. The notes above say why.")

    record.write(outcome.to_json())
    files.write(layout, tables.as_rows(outcome), plots.as_png(outcome))
    print(f"\nWrote {record.path}, and the same as .md, .tex and .csv beside it.")
    return int(reproduction.failed)
