"""AWGIM under real signals, in real processes."""

import signal
import time

from metashot.data.catalogue import load_dataset
from metashot.training.loop import Trainer
from metashot.training.meta_training import MetaTraining
from metashot.training.run_folder import RunFolder
from tests.helpers import TINY_AWGIM, as_flags, assert_same_run, latest, start

# Saving at every step makes it likely that a kill lands in the middle of a write.
SETTINGS = {**TINY_AWGIM, "steps": 50, "validate_every": 10, "checkpoint_seconds": 0}


def test_signals_a_kill_and_a_second_process_lose_nothing(data_dir, tmp_path, refused):
    run = tmp_path / "broken"
    flags = ["--config=awgim_mini_1shot", f"--data_dir={data_dir}", f"--workdir={run}", *as_flags(SETTINGS)]
    for stop in (signal.SIGINT, signal.SIGKILL):
        with start("train.py", *flags) as process:
            assert any("validation accuracy" in line for line in process.stderr)
            time.sleep(0.03)
            process.send_signal(signal.SIGSTOP)
            try:
                assert "Another process is training" in refused("train", *flags)
            finally:
                process.send_signal(stop)
                process.send_signal(signal.SIGCONT)
            rest = process.stderr.read()
        assert 10 <= latest(run).progress.step < 50
        if stop == signal.SIGINT:
            assert process.returncode == 130
            assert rest.endswith(f"saved at step {latest(run).progress.step}. The same command resumes.\n")
    stored = latest(run).run
    job = MetaTraining(stored.settings, load_dataset(stored.settings.dataset, data_dir))
    for workdir in (tmp_path / "unbroken", run):
        Trainer(stored, job, RunFolder(workdir), {}).train()
    assert_same_run(run, tmp_path / "unbroken")
