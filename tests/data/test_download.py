import hashlib
import shutil
import urllib.request

import numpy as np
import pytest

import metashot
from metashot.data import download
from metashot.data.catalogue import why_missing
from metashot.data.datasets import embeddings
from metashot.data.spec import DataSpec
from tests.helpers import write_features


@pytest.fixture
def published(server, tmp_path, monkeypatch):
    write_features(tmp_path / "source")
    write_features(tmp_path / "source", under="embeddings/tieredImageNet/center", width=7)
    shutil.make_archive(server.folder / "embeddings", "zip", tmp_path / "source")
    monkeypatch.setattr(embeddings, "URL", f"{server.url}/embeddings.zip")
    return server


def test_prepare_downloads_once_into_any_root_and_unpacks_only_what_it_needs(published, tmp_path):
    (tmp_path / "root/.metashot-LEO's embeddings.partial/left by a killed process").mkdir(parents=True)
    for _ in range(2):
        assert metashot.prepare("awgim_tiered_1shot", data_dir=tmp_path / "root")["row_shape"] == [7]
    assert len(published.seen) == 1
    assert [path.name for path in (tmp_path / "root").glob("*/*")] == ["tieredImageNet"]


def fetched(server, root, expected=None):
    with download.downloads("it", root, "Place it by hand.") as fetch:
        return (fetch({f"{server.url}/file.bin": expected}) / "file.bin").read_bytes()


@pytest.fixture
def content(server):
    whole = np.random.default_rng(0).bytes(300_000)
    (server.folder / "file.bin").write_bytes(whole)
    return whole


def test_it_survives_a_refused_agent_a_busy_server_and_cut_connections(server, content, tmp_path, capsys, monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{server.url}/file.bin")
    server.faults = [429, 503, "cut", 503, "cut"]
    assert fetched(server, tmp_path / "root", hashlib.sha256(content).hexdigest()) == content
    assert 7 in pauses
    first, second = (int(asked["Range"][6:-1]) for asked in (server.seen[-2], server.seen[-1]))
    assert 0 < first <= 150_000 < second
    assert "file.bin (300kB), resuming at" in capsys.readouterr().err
    assert not list((tmp_path / "root").iterdir())


@pytest.mark.parametrize("has_changed", [False, True])
def test_the_next_attempt_resumes_unless_the_file_has_changed(has_changed, server, content, tmp_path):
    server.faults = ["cut", 404]
    with pytest.raises(metashot.DataError, match=r"404.*by hand"):
        fetched(server, tmp_path / "root")
    assert all(path.name.startswith(".") for path in (tmp_path / "root").iterdir())
    content = content[::-1] if has_changed else content
    (server.folder / "file.bin").write_bytes(content)
    assert fetched(server, tmp_path / "root") == content
    assert "Range" in server.seen[-1]


def test_a_wrong_digest_is_refused_by_name_and_leaves_nothing(server, content, tmp_path):
    with pytest.raises(metashot.DataError, match=r"file\.bin has the SHA-256 .* download it yourself"):
        fetched(server, tmp_path / "root", "0" * 64)
    assert not list((tmp_path / "root").iterdir())


def test_a_file_of_another_size_than_expected_is_refused(server, content, tmp_path):
    with pytest.raises(metashot.DataError, match=r"file\.bin has 300,000 bytes, and not the expected 300,001"):
        fetched(server, tmp_path / "root", len(content) + 1)
    assert fetched(server, tmp_path / "root", len(content)) == content


def test_a_download_keeps_the_users_own_features(published, tmp_path):
    write_features(tmp_path / "root", width=3)
    metashot.prepare("awgim_tiered_1shot", data_dir=tmp_path / "root")
    assert metashot.prepare("awgim_mini_1shot", data_dir=tmp_path / "root")["row_shape"] == [3]


def test_training_downloads_only_to_the_default_root(published, train_toy, tmp_path, monkeypatch):
    monkeypatch.setenv("METASHOT_DATA", str(tmp_path / "default"))
    with pytest.raises(metashot.DataError, match=r"is missing.*metashot prepare"):
        train_toy(data_dir=tmp_path / "elsewhere")
    assert not published.seen
    train_toy(steps=1, data_dir=None)
    assert (tmp_path / "default/embeddings/miniImageNet/center/test_embeddings.pkl").exists()


@pytest.mark.parametrize("command", ["prepare", "train"])
def test_offline_nothing_is_downloaded(command, published, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METASHOT_DATA", str(tmp_path / "root"))
    monkeypatch.setenv("METASHOT_OFFLINE", "1")
    assert "METASHOT_OFFLINE forbids" in refused(command, "--config=awgim_mini_1shot")
    assert "METASHOT_OFFLINE forbids" in why_missing(DataSpec("mini_features", tmp_path / "root", downloads=True))
    assert not published.seen


@pytest.mark.parametrize("fault", ["404", "connection closed", "HTML page", "not a zip", "truncated"])
def test_a_failed_download_leaves_nothing(fault, published, refused, tmp_path, monkeypatch):
    archive = published.folder / "embeddings.zip"
    published.faults, published.resumes = ["cut"] * 9 if fault == "connection closed" else [], False
    if fault == "404":
        archive.unlink()
    elif fault == "HTML page":
        published.faults = ["page"]
    elif fault == "not a zip":
        archive.write_text("<html>Sign in</html>")
    elif fault == "truncated":
        (tmp_path / "source/embeddings/miniImageNet/center/val_embeddings.pkl").write_bytes(b"\x80\x04")
        shutil.make_archive(published.folder / "embeddings", "zip", tmp_path / "source")
    message = refused("prepare", "--config=awgim_mini_1shot", f"--data_dir={tmp_path}/root")
    assert fault in message
    assert "by hand" in message
    assert not list((tmp_path / "root").iterdir())
