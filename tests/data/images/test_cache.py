import subprocess
import sys

import numpy as np
import pytest

from metashot import DataError
from metashot.data.pixels import decoding
from tests.data.images.samples import CLASSES, content, images, load, png, write, write_split_folders
from tests.helpers import ROOT


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("METASHOT_CACHE", str(tmp_path / "cache"))
    return write_split_folders(tmp_path / "data")


def cached_files(folder):
    return sorted(path for path in (folder.parent / "cache").rglob("*") if path.is_file())


def test_images_are_decoded_once_and_mapped(folder, monkeypatch):
    first = content(load("mini", folder))
    monkeypatch.setattr(decoding, "decode", lambda *_: pytest.fail("decoded again"))
    again = load("mini", folder)
    assert content(again) == first
    assert isinstance(again.splits["train"].rows, np.memmap)


def test_changed_sources_are_noticed_and_the_old_cache_goes(folder):
    path = folder / "val" / CLASSES["val"][0] / "new.png"
    seen = [content(load("mini", folder))]
    for name in ("added", "replaced"):
        write(path, png(images(name)[0]))
        seen.append(content(load("mini", folder)))
        assert images(name)[0].tobytes() in seen[-1]["val"][1]
    path.unlink()
    assert content(load("mini", folder)) == seen[0]
    assert [path.name for path in cached_files(folder)] == ["index.npz", "pixels.u8"]


def test_an_interrupted_or_damaged_cache_is_built_again(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "to_pixels", interrupt)
        with pytest.raises(KeyboardInterrupt):
            load("mini", folder)
    assert cached_files(folder) == []
    whole = content(load("mini", folder))
    for path in cached_files(folder):
        path.write_bytes(path.read_bytes()[:100])
        assert content(load("mini", folder)) == whole


def test_of_several_processes_one_builds(folder):
    script = """
import sys, time
from metashot.data.pixels import cache
from metashot.cli.main import main
build = cache._build
cache._build = lambda *arguments: (time.sleep(1), build(*arguments))
print("ready", flush=True)
input()
sys.exit(main(["prepare", "--config=aml_mini_1shot", "--data_dir", sys.argv[1]]))
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen([sys.executable, "-c", script, folder], cwd=ROOT, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert sum(b"Decoding" in err for _, err in outputs) == 1


def test_a_cache_that_cannot_be_written_names_the_variable(folder, monkeypatch):
    write(folder.parent / "a file", b"")
    monkeypatch.setenv("METASHOT_CACHE", str(folder.parent / "a file"))
    with pytest.raises(DataError, match="set METASHOT_CACHE"):
        load("mini", folder)
