"""Several folders and lists as one support set."""

import shutil

import numpy as np
import pytest

from metashot import Classifier, DataError
from metashot.classifier.photos.listings import ListingOptions, read_source, read_sources, read_test
from tests.classifier.photos import photo, queries, rows, write_photos
from tests.data.images.samples import png, write
from tests.helpers import ROOT

pytestmark = pytest.mark.xdist_group("classifier")


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels(listing):
    return {picture.content.stem: label for picture, label in zip(listing.pictures, listing.labels, strict=True)}


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nphotos/a.png,cat\nphotos/b.png,big owl\n",
        "\ufeffpath,label,probability\r\nphotos/a.png,CAT,0.5\r\nphotos/b.png,big owl,1\r\nphotos/c.png,unsure,0.1\r\n",
        "Checked on Monday\n\nLabel;File name\n cat ;photos\\a.png\n;\nbig owl;photos\\b.png\n",
        "../photos/a.png\tdog\r../photos/b.png\tbig owl\r../photos/a.png\tcat\r",
        "photos/a.png cat\nphotos/b.png big owl",
    ],
)
def test_a_list_as_people_save_it(text, tmp_path):
    for name in "abc":
        write(tmp_path / f"photos/{name}.png", png(photo(0, 0)))
    write(tmp_path / "lists/mine.CSV", text.encode())
    assert labels(read_source(tmp_path / "lists/mine.CSV", ["cat", "dog"], ListingOptions())) == {
        "a": "cat",
        "b": "big owl",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\nabsent.png,cat", r"absent\.png \(.*line 2"),
        (b"path,label\nboth.png,cat", "may mean both.png or"),
        (b"path,label\na.png,caf\xe9", "Save the list as UTF-8"),
        (b"path,label,split\na.png,cat,train\nboth.png,cat,test", "several splits"),
        (b"cat\ndog", "line 1 names no photo"),
        (b"", "names no photo"),
    ],
)
def test_a_list_that_cannot_be_read_for_sure_is_refused(content, message, tmp_path):
    for name in ("a.png", "both.png", "lists/both.png"):
        write(tmp_path / name, png(photo(0, 0)))
    write(tmp_path / "lists/mine.csv", content)
    with pytest.raises(DataError, match=message):
        read_source(tmp_path / "lists/mine.csv", [], ListingOptions())


def test_nested_folders_are_noted_and_their_leaves_can_be_the_classes(tmp_path):
    write_photos(tmp_path / "shop", dict.fromkeys(["fruit/apple/red", "fruit/lime", "milk/oat", "pepper/red"], 1))
    (top,), (leaves,) = (read_sources([tmp_path / "shop"], [], ListingOptions(level)) for level in ("top", "leaves"))
    assert top.labels == ["fruit", "fruit", "milk", "pepper"]
    assert "classes=leaves, each of the 4 deepest folders" in top.notes[0]
    assert (leaves.labels, leaves.notes) == (["fruit/apple/red", "lime", "oat", "pepper/red"], [])
    write_photos(tmp_path / "test", dict.fromkeys(["pepper/red", "milk/Oat"], 1))
    assert read_test(tmp_path / "test", leaves.labels, ListingOptions("leaves"), rejects=False).labels == [
        "oat",
        "pepper/red",
    ]


def test_a_later_label_replaces_an_earlier_one_wherever_the_photo_lies(backbone, classifier, tmp_path):
    messy = write_photos(tmp_path / "messy")
    shutil.copy((messy / "cat/3.png").rename(messy / "dog/9.png"), tmp_path / "copy.png")
    write(messy / "stray/0.png", png(photo(7, 0)))
    write(tmp_path / "mended.csv", b"path,label\ncopy.png,Cat\nmessy/stray/0.png,unknown")
    with pytest.warns(UserWarning, match="1 of the photos in mended.csv join none"):
        mended = Classifier(backbone=backbone).fit([messy, "mended.csv"])
    np.testing.assert_allclose(mended.predict_proba(queries()), classifier.predict_proba(queries()), atol=1e-4)


def test_adding_to_an_export_is_fitting_on_everything(predict, classifier, tmp_path):
    write_photos(tmp_path / "support")
    write_photos(tmp_path / "more", {"CAT": 0, "dog": 0, "x": 0, "owl": 3})
    write_photos(tmp_path / "new", dict.fromkeys("abcd", 1), first=40)
    classifier.save("first")
    predict("--classifier=first", "--support=more", "--support=support", "--query=new", "--csv=added.csv")
    predict("--support=more", "--support=support", "--query=new", "--csv=whole.csv")
    assert rows("added.csv") == rows("whole.csv")
    assert rows("added.csv")[4][1] == "owl"


def test_an_export_of_the_first_release_takes_corrections_by_path(predict, tmp_path):
    export = ROOT / "tests/stored/export_v1"
    before = Classifier.load(export)._fitted.support
    write(tmp_path / before.names[0], png(photo(3, 0)))
    write(tmp_path / "mended.csv", f"path,label\n{before.names[0]},owl".encode())
    said = predict(f"--classifier={export}", "--support=mended.csv")
    assert f"Support: {len(before.names)} photos of 4 classes" in said.out
    assert "brings new classes: owl" in said.err
