import functools
import gc
import http.server
import threading
import warnings

import pytest
from hypothesis import settings

import metashot
from metashot.cli.main import main
from metashot.learners.registry import LEARNERS
from tests.helpers import TINY, ToyLearner, write_features

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # tracing makes millions of objects; by default, collecting takes 8% of the tests' time


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METASHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("METASHOT_DATA", raising=False)
        yield


@pytest.fixture
def eagerly():
    """On tiny data, tracing and compiling take far longer than the steps."""
    import tensorflow as tf  # after metashot, which sets its environment

    tf.config.run_functions_eagerly(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Even though the `tf.config.experimental_run_functions_eagerly`")
        yield
    tf.config.run_functions_eagerly(False)


@pytest.fixture
def data_dir(tmp_path):
    write_features(tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def train_toy(monkeypatch, tmp_path, data_dir):
    """Runs the real loop on `ToyLearner`, in AWGIM's place."""
    monkeypatch.setitem(LEARNERS, "awgim", ToyLearner)

    def train(name="run", steps=8, data_dir=data_dir, **changes):
        return metashot.train(
            "awgim_mini_1shot", workdir=tmp_path / name, data_dir=data_dir, steps=steps, settings=TINY | changes
        )

    return train


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns its one message."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        *notices, message = capsys.readouterr().err.splitlines()
        assert all(notice.startswith(("Downloading", "Decoding")) for notice in notices)
        return message

    return run


@pytest.fixture
def server(tmp_path):
    """Serves `server.folder` at `server.url`, on loopback. With `server.cut`, it hangs up halfway."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            content = source.read()
            output.write(content[: len(content) // 2] if self.server.cut else content)

        def log_request(self, *_):
            self.server.requests += 1

        def log_error(self, *_):
            pass

    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as running:
        running.folder, running.cut, running.requests = folder, False, 0
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
