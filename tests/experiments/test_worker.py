import signal

from metashot.experiments.worker import run_in_subprocess


def test_a_runs_process_leaves_ctrl_c_to_the_one_that_started_it():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_in_subprocess(signal.getsignal, signal.SIGINT) == signal.SIG_IGN
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
