"""Class names as text. A made-up text tower stands for SigLIP's, which tests/backbones/test_public.py tries."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import metashot
from metashot import Classifier, DataError, UserError
from metashot.backbones import text
from metashot.backbones.backbone import History
from metashot.cli.main import main
from metashot.data.class_words import as_words, read_class_words, texts_of
from metashot.data.pixels.decoding import to_pixels
from metashot.heads.catalogue import HEADS
from tests.classifier.photos import photo, write_photos
from tests.helpers import random_backbone

pytestmark = pytest.mark.usefixtures("eagerly")
CLASSES = ["cat", "dog", "owl", "fox", "elk", "bee"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METASHOT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def tower(monkeypatch):
    """Writes a backbone for which a name is the features of a photo of its class. Lists the texts that it read."""
    backbone = replace(random_backbone(channels=3), history=History("hf://made/up", "0", None))
    backbone.save(Path("backbone.npz"))
    asked = []

    def computed(name, revision, texts):
        asked.extend(texts)
        labels = [next(label for label, word in enumerate(CLASSES) if word in one.lower()) for one in texts]
        rows = backbone(np.array([to_pixels(Image.fromarray(photo(label, 99)), backbone.pixels) for label in labels]))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    monkeypatch.setattr(text, "SIGLIP", backbone.architecture["name"])
    monkeypatch.setattr(text, "_computed", computed)
    return asked


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("AnnualCrop", "Annual Crop"),
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("pickup_truck", "pickup truck"),
        ("BMW M3", "BMW M3"),
        ("7-Up", "7 Up"),
        ("CrèmeBrûlée", "Crème Brûlée"),
    ],
)
def test_a_folders_name_becomes_words(name, words):
    assert as_words(name) == words


@pytest.mark.parametrize("name", ["7", "n01532829", "class_03", "test-12"])
def test_a_number_or_a_wordnet_id_gets_a_request_for_names(name):
    with pytest.raises(UserError, match="Give `class_names`"):
        texts_of(["cat", name], {}, "{}")
    assert texts_of(["cat", name], {name: "house finch"}, "a {}") == ["a cat", "a house finch"]


@pytest.mark.parametrize(
    "content",
    [
        "n01532829,house finch\nSea Lake,open water\n",
        '\ufeffMy classes\r\n\r\nClass;Words\r\n"n01532829";"house finch"\r\nsea lake; open water ;\r\n',
        "n01532829\thouse finch, linnet\nSea Lake\topen water\nn00000001\tanother",
        "n01532829 house finch, linnet, Carpodacus mexicanus\nSea Lake: open water",
    ],
)
def test_a_file_of_words_is_read_as_people_save_it(content):
    Path("names.txt").write_bytes(content.encode())
    found = read_class_words(Path("names.txt"), ["n01532829", "Sea Lake"])
    assert found == {"n01532829": "house finch", "Sea Lake": "open water"}
    with pytest.raises(DataError, match="no line"):
        read_class_words(Path("names.txt"), ["cat"])


def test_each_task_gets_its_own_classes_names_and_wrong_names_cost_named_centroid_nothing(tower):
    write_photos(Path("photos"), dict.fromkeys(CLASSES, 5))
    asked = {
        "dataset": "photos",
        "backbone": "backbone.npz",
        "split": "all",
        "way": 4,
        "shot": 2,
        "query": 3,
        "tasks": 6,
    }
    result = metashot.evaluate(method="zero_shot", prompt="a small {}", **asked)
    assert result["accuracy"] > 80
    assert result["class_texts"]["owl"] == "a small owl"
    Path("wrong.csv").write_text("\n".join(map(",".join, zip(CLASSES, np.roll(CLASSES, 1), strict=True))))
    assert metashot.evaluate(method="zero_shot", class_names="wrong.csv", **asked)["accuracy"] < 40
    misnamed = metashot.evaluate(method="named_centroid", class_names="wrong.csv", **asked)
    assert misnamed["accuracy"] > misnamed["baseline"]["accuracy"] - 2


@pytest.mark.parametrize("method", ["zero_shot", "tip_adapter", "named_centroid"])
def test_padding_changes_no_logit(method, tower, monkeypatch):
    write_photos(Path("photos"), dict.fromkeys(CLASSES, 8))
    heard = []
    monkeypatch.setattr(
        "metashot.evaluation.report.diagnosis.Diagnosis.add", lambda _, scores, batch: heard.append(scores.logits)
    )
    monkeypatch.setattr("metashot.evaluation.report.page.page", lambda *_: "")
    for takes_padding in (True, False):
        monkeypatch.setattr(HEADS[method], "takes_padding", takes_padding)
        asked = {"split": "all", "sampler": "meta_dataset", "tasks": 4, "report": f"{takes_padding}.html"}
        metashot.evaluate(method=method, dataset="photos", backbone="backbone.npz", **asked)
    assert len({logits.shape for logits in heard}) > 1
    for padded, alone in zip(heard[:4], heard[4:], strict=True):
        np.testing.assert_allclose(padded, alone, rtol=2e-3, atol=2e-2)


def test_what_has_no_text_tower_or_takes_no_names_is_refused_by_name(refused):
    write_photos(Path("photos"), dict.fromkeys(CLASSES, 2))
    evaluate = ["evaluate", "--dataset=photos", "--split=all", "--backbone=trained://conv4_mini"]
    assert "conv4_mini_cosine has no text tower" in refused(*evaluate, "--method=zero_shot")
    assert "--prompt would have no effect" in refused(*evaluate, "--method=ridge", "--prompt=a {}")
    assert "needs one {}" in refused(*evaluate, "--method=zero_shot", "--prompt=a cat")
    assert "has no text tower" in refused(
        "predict", "--support=photos", "--use_names", "--backbone=trained://conv4_mini"
    )


def test_an_export_has_the_names_and_needs_the_tower_only_for_a_new_class(tower, capsys):
    write_photos(Path("photos"), dict.fromkeys(["cat", "2", "owl"], 4))
    Path("names.csv").write_text("2,dog")
    flags = ["--support=photos", "--backbone=backbone.npz", "--use_names", "--reject=0.1", "--export=export"]
    assert main(["predict", *flags]) == 1
    assert "Give --class_names" in capsys.readouterr().err
    assert main(["predict", *flags, "--class_names=names.csv", "--summary=summary.json"]) == 0
    assert tower == ["a photo of dog.", "a photo of cat.", "a photo of owl."]
    assert json.loads(Path("summary.json").read_text())["estimate"]["accuracy"] > 50

    for path in Path("cache/names").iterdir():
        path.unlink()
    loaded = pickle.loads(pickle.dumps(Classifier.load("export")))
    image = photo(1, 50)
    served = tf.saved_model.load("export")(image[None])
    np.testing.assert_allclose(served["probabilities"], loaded.predict_proba([image]), atol=0.01)
    assert (loaded.predict([image]).tolist(), len(tower)) == (["2"], 3)
    plain = Classifier(backbone="backbone.npz").fit("photos")
    assert loaded.score_samples([image]) == pytest.approx(plain.score_samples([image]) + 2, abs=0.05)

    write_photos(Path("more"), {"a": 0, "b": 0, "c": 0, "fox": 2})
    assert main(["predict", "--classifier=export", "--support=more"]) == 0
    assert "named_centroid" in capsys.readouterr().out
    assert tower[3:] == ["a photo of dog.", "a photo of cat.", "a photo of fox.", "a photo of owl."]
