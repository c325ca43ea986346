"""Works through the runs of runs.toml that have no result yet, and goes on from the files in results/unfinished.

    taskset -c 0 python -m tools.long_runs

Start it once for each core: each process takes the first run that no other has. The data is found through
METASHOT_DATA. Ctrl-C or SIGTERM saves the run at hand to results/unfinished, as does every second hour. Commit that
folder and the new results to go on from them on another machine.
"""

import argparse
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tools.long_runs import stages
from tools.long_runs.runs import LongRun, read_runs
from tools.long_runs.worker import Worker

CHECKOUT = Path(__file__).resolve().parents[2]


def describe(run: LongRun, results: Path) -> str:
    if run.is_finished(results):
        return "finished"
    if not run.stage(results).exists():
        return "not begun"
    record = stages.read_record(run.stage(results))
    progress = record["progress"]
    return f"step {progress['step']:,} of {record['settings']['steps']:,}, {progress['core_hours']:.2f} core-hours"


def take_next(worker: Worker, only: str, failed: list[str]) -> bool:
    """Returns whether there was a run to take. The list is read anew each time, so it may grow meanwhile."""
    runs = read_runs()
    finished = {run.name for run in runs if run.is_finished(worker.results)}
    for run in runs:
        if only not in run.name or run.name in (*finished, *failed) or not finished.issuperset(run.after):
            continue
        with suppress(Timeout), FileLock(worker.scratch / f"{run.name}.lock", blocking=False):
            try:
                worker.finish(run, runs)
            except subprocess.CalledProcessError as error:
                print(f"{run.name} failed, and the others go on: {error}", file=sys.stderr)
                failed.append(run.name)
            return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scratch", type=Path, default=CHECKOUT / "runs" / "long_runs", help="for the run folders")
    parser.add_argument("--only", default="", help="take only the runs whose name contains this")
    parser.add_argument("--list", action="store_true", help="say how far each run has come, and stop")
    flags = parser.parse_args()
    worker = Worker(CHECKOUT, flags.scratch.resolve())
    if flags.list:
        for run in read_runs():
            print(f"{run.name}: {describe(run, worker.results)}")
        return 0
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    failed: list[str] = []
    try:
        while take_next(worker, flags.only, failed):
            pass
    except KeyboardInterrupt:
        return 130
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
