import pytest

from metashot import Classifier
from metashot.cli.main import main
from tests.classifier.photos import write_photos
from tests.helpers import random_backbone


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    path = tmp_path_factory.mktemp("backbone") / "model.npz"
    random_backbone(channels=3).save(path)
    return path


@pytest.fixture(scope="session")
def classifier(backbone, tmp_path_factory):
    return Classifier(backbone=backbone).fit(write_photos(tmp_path_factory.mktemp("support")))


@pytest.fixture
def support(tmp_path):
    return write_photos(tmp_path / "support")


@pytest.fixture
def predict(backbone, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, status=0):
        has_model = any(flag.startswith(("--classifier", "--backbone")) for flag in flags)
        assert main(["predict", *[f"--backbone={backbone}"] * (not has_model), *flags]) == status
        return capsys.readouterr()

    return run
