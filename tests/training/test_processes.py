"""The loop under real signals, in real processes."""

import signal
import time

from tests.helpers import ROOT, TINY, as_flags, assert_same_run, latest, start

# Saving at every step makes it likely that a kill lands in the middle of a write.
SETTINGS = {**TINY, "steps": 80, "validate_every": 10, "checkpoint_seconds": 0}
TRAIN_TOY = """
import sys
from metashot.cli.main import main
from metashot.methods.catalogue import METHODS
from tests.helpers import ToyLearner
METHODS["awgim"] = ToyLearner
sys.exit(main(["train", *sys.argv[1:]]))
"""


def test_signals_a_kill_and_a_second_process_lose_nothing(data_dir, tmp_path, refused, train_toy):
    run = tmp_path / "broken"
    flags = ["--config=awgim_mini_1shot", f"--data_dir={data_dir}", f"--workdir={run}", *as_flags(SETTINGS)]
    for stop in (signal.SIGINT, signal.SIGKILL):
        with start("-c", TRAIN_TOY, *flags, cwd=ROOT) as process:
            assert any("validation accuracy" in line for line in process.stderr)
            time.sleep(0.03)
            process.send_signal(signal.SIGSTOP)
            try:
                assert "Another process is training" in refused("train", *flags)
            finally:
                process.send_signal(stop)
                process.send_signal(signal.SIGCONT)
            rest = process.stderr.read()
        assert 10 <= latest(run).progress.step < 80
        if stop == signal.SIGINT:
            assert process.returncode == 130
            assert rest.endswith(f"saved at step {latest(run).progress.step}. The same command resumes.\n")
    assert_same_run(train_toy("broken", **SETTINGS), train_toy("unbroken", **SETTINGS))
