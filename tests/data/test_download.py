import shutil

import pytest

import metashot
from metashot.data import embeddings
from tests.helpers import write_features


@pytest.fixture
def published(server, tmp_path, monkeypatch):
    write_features(tmp_path / "source")
    write_features(tmp_path / "source", under="embeddings/tieredImageNet/center", width=7)
    shutil.make_archive(server.folder / "embeddings", "zip", tmp_path / "source")
    monkeypatch.setattr(embeddings, "URL", f"{server.url}/embeddings.zip")
    return server


def test_prepare_downloads_once_into_any_root(published, tmp_path):
    (tmp_path / "root/.embeddings.partial/left by a killed process").mkdir(parents=True)
    assert metashot.prepare("awgim_mini_1shot", data_dir=tmp_path / "root")["row_shape"] == [12]
    assert metashot.prepare("awgim_tiered_1shot", data_dir=tmp_path / "root")["row_shape"] == [7]
    assert published.requests == 1
    assert [path.name for path in (tmp_path / "root").iterdir()] == ["embeddings"]


def test_a_download_keeps_the_users_own_features(published, tmp_path):
    write_features(tmp_path / "root", width=3)
    metashot.prepare("awgim_tiered_1shot", data_dir=tmp_path / "root")
    assert metashot.prepare("awgim_mini_1shot", data_dir=tmp_path / "root")["row_shape"] == [3]


def test_training_downloads_only_to_the_default_root(published, train_toy, tmp_path, monkeypatch):
    monkeypatch.setenv("METASHOT_DATA", str(tmp_path / "default"))
    with pytest.raises(metashot.DataError, match=r"is missing.*metashot prepare"):
        train_toy(data_dir=tmp_path / "elsewhere")
    assert published.requests == 0
    train_toy(steps=1, data_dir=None)
    assert (tmp_path / "default/embeddings/miniImageNet/center/test_embeddings.pkl").exists()


@pytest.mark.parametrize("fault", ["404", "connection closed", "HTML page", "not a zip", "truncated"])
def test_a_failed_download_leaves_nothing(fault, published, refused, tmp_path, monkeypatch):
    archive = published.folder / "embeddings.zip"
    published.cut = fault == "connection closed"
    if fault == "404":
        archive.unlink()
    elif fault == "HTML page":
        monkeypatch.setattr(embeddings, "URL", f"{published.url}/")
    elif fault == "not a zip":
        archive.write_text("<html>Sign in</html>")
    elif fault == "truncated":
        (tmp_path / "source/embeddings/miniImageNet/center/val_embeddings.pkl").write_bytes(b"\x80\x04")
        shutil.make_archive(published.folder / "embeddings", "zip", tmp_path / "source")
    message = refused("prepare", "--config=awgim_mini_1shot", f"--data_dir={tmp_path}/root")
    assert fault in message
    assert "by hand" in message
    assert not list((tmp_path / "root").iterdir())
