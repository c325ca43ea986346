import json
import os
import re
import shutil
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from metashot import Classifier
from metashot.classifier.report import labelling
from metashot.cli.main import main
from metashot.data.pixels.decoding import Crop, PixelFormat
from metashot.utils.text import cell, from_cell
from tests.classifier.photos import SHOTS, photo, queries, rows, write_photos
from tests.data.images.samples import png, write
from tests.helpers import ROOT, random_backbone

pytestmark = pytest.mark.xdist_group("classifier")


def huge_png():
    """Only its header is true, so decoding it would fail in another way."""
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    return png(photo(0, 0))[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(photo(0, 0))[33:]


def test_folders_as_people_have_them_give_the_result_of_clean_ones(predict, classifier, tmp_path):
    support = write_photos(tmp_path / "zip/photos")
    (support / "Füchse 狐").rename(support / "Fu\u0308chse 狐")
    (support / "cat/1.png").rename(support / "cat/1.JPEG")
    (support / "cat/2.png").rename(support / "cat/2")
    Image.open(support / "dog/3.png").convert("CMYK").save(support / "dog/3.TIF")
    (support / "dog/3.png").unlink()
    for folder in (tmp_path / "zip", support, support / "cat", tmp_path / "new/a b"):
        for junk in (".DS_Store", "Thumbs.db", "._0.png", "__MACOSX/cat/._0.png"):
            write(folder / junk, b"junk")
    write(support / "dog/notes.txt", b"good dogs")
    for number, pixels in enumerate(queries()):
        write(tmp_path / f"new/a b/写真 {number}.WEBP", png(pixels))
    said = predict("--support=zip", "--query=new", "--csv=out/labels.csv")
    assert said.err == "Note: passed over files that are not images: zip/photos/dog/notes.txt\n"
    assert (tmp_path / "out/labels.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,label,probability\r\n")
    assert rows("out/labels.csv")[1:] == [
        [f"new/a b/写真 {number}.WEBP", classifier.classes_[chances.argmax()], f"{chances.max():.6f}"]
        for number, chances in enumerate(classifier.predict_proba(queries()))
    ]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_queries_are_named_and_the_rest_are_written(predict, support, tmp_path):
    whole = png(photo(0, 9))
    for name, content in {"a.png": whole[:200], "b.jpg": b"", "c.png": huge_png(), "d.png": whole}.items():
        write(tmp_path / "new" / name, content)
    said = predict("--support=support", "--query=new", "--csv=labels.csv", "--report=report.html", status=2)
    assert [row[:2] for row in rows("labels.csv")[1:]] == [["new/d.png", "cat"]]
    for text in (said.err, (tmp_path / "report.html").read_text()):
        assert re.search(
            r"a.png \(.*truncated.*b.jpg \(not an image.*c.png \(20000×20000 is past the limit", text, re.S
        )
    before = rows("labels.csv")
    assert (
        "No photo could be read" in predict("--support=support", "--query=new/b.jpg", "--csv=labels.csv", status=1).err
    )
    assert rows("labels.csv") == before


def test_names_stay_text(predict, tmp_path):
    names = ["=SUM(1,2)", "<img src=x onerror=alert(1)>", '\x1b[31m"red"']
    write_photos(tmp_path / "support", dict.fromkeys(names, 2))
    write_photos(tmp_path / "@new", dict.fromkeys(names, 1), first=9)
    write(tmp_path / "@new" / os.fsdecode(b"caf\xe9.png"), png(photo(0, 8)))
    said = predict("--support=support", "--query=@new", "--csv=labels.csv", "--report=report.html")
    assert "\x1b" not in said.out
    labels = {path: label for path, label, _ in rows("labels.csv")[1:]}
    assert labels["'@new/=SUM(1,2)/9.png"] == labels["'@new/caf\\udce9.png"] == "'=SUM(1,2)"
    page = (tmp_path / "report.html").read_text()
    assert "&lt;img src=x" in page
    assert '"red"' not in page
    assert {source[:15] for source in re.findall(r"<img src=(\S+)", page)} == {'"data:image/jpe'}
    assert predict("--support=labels.csv", "--test=support", "--csv=again.csv").err == ""
    assert {label for _, label, _ in rows("again.csv")[1:]} == set(labels.values())


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", "\t1", "\r1", " =1", "＝1", "'=1"])
def test_a_formula_gets_an_apostrophe(text):
    assert (cell(text), cell(f"a{text}")) == (f"'{text}", f"a{text}")
    assert (from_cell(cell(text)), from_cell("'a")) == (text, "'a")


def test_the_summary_gives_the_estimate_the_doubts_and_the_test_score(predict, support, tmp_path):
    shutil.copy(support / "cat/0.png", support / "cat/again.png")
    write(support / "dog/odd.png", png(photo(0, 30)))
    write_photos(tmp_path / "test", {"CAT": 2, "Dog": 2}, first=4)
    write(tmp_path / "test/Dog/hard.png", png(photo(2, 30)))
    said = predict("--support=support", "--test=test").out
    assert re.search(r"Estimated accuracy: \d+% \(95% interval \d+ to \d+%\) for the 4 test photos", said)
    assert re.search(r"Confused: .*dog taken for cat \(1\)", said)
    assert "support/dog/odd.png looks like cat" in said
    assert "support/cat/again.png repeats support/cat/0.png" in said
    assert "Test accuracy: 75% (95% interval 19 to 99%; 3 of 4 right)\nConfused: dog taken for Füchse 狐 (1)" in said
    assert "1 of the test photos are in the support" in said


def test_one_photo_a_class_has_no_estimate_and_one_query_is_printed(predict, tmp_path):
    write_photos(tmp_path / "support", dict.fromkeys(SHOTS, 1))
    write(tmp_path / "one.png", png(photo(1, 9)))
    said = predict("--support=support", "--query=one.png", "--report=report.html", "--summary=summary.json").out
    assert json.loads((tmp_path / "summary.json").read_text())["estimate"] is None
    assert "no estimate is possible with one photo a class" in said
    assert "one.png: dog (" in said


def test_an_export_labels_unsure_photos_and_its_report_keeps_the_least_sure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(labelling, "MOST_SHOWN", 4)
    export = ROOT / "tests/stored/export_v1"
    images = [photo(1, 60 + share) // 8 * (8 - share) + photo(0, 60) // 8 * share for share in (1, 2, 0)]
    images.append(photo(1, 70))
    for number, pixels in enumerate([*images, photo(2, 60)]):
        write(tmp_path / f"new/{number}.png", png(pixels))
    chances = Classifier.load(export).predict_proba(images).max(1)
    least = sorted(chances)[0] + 1e-4
    flags = ["--query=new", "--csv=labels.csv", "--report=report.html", f"--min_probability={least}"]
    assert main(["predict", f"--classifier={export}", *flags]) == 0
    assert [row[1] for row in rows("labels.csv")[1:5]] == ["unsure" if p < least else "dog" for p in chances]
    page = (tmp_path / "report.html").read_text()
    shown = re.findall(r'title="new/(\d)', page)
    assert shown == list(map(str, Classifier.load(export).predict_proba([*images, photo(2, 60)]).max(1).argsort()[:4]))
    assert "This page holds 4 of the 5 photos" in page


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda s: write(s / "owl/Thumbs.db", b""), [], "The class support/owl has no photos"),
        (lambda s: write(s / "dog/bad.jpg", b"<html>"), [], r"support/dog/bad.jpg \(not an image\)"),
        (lambda s: [shutil.rmtree(s / name) for name in ("dog", "Füchse 狐")], [], "only one class, cat"),
        (lambda s: [write_photos(s / name) for name in ("train", "test")], [], "holds splits, not classes"),
        (lambda s: write_photos(s.parent / "test", {"owl": 1}), ["--test=test"], "has no class owl"),
        (None, ["--support=support/cat"], "holds no class folders"),
        (None, ["--query=absent"], "absent does not exist"),
        (None, ["--csv=labels.csv"], "Add --query"),
        (None, ["--query=support", "--csv=a", "--report=a"], "overwrite each other"),
        (None, ["--query=support", "--csv=support/cat/0.png"], "this command did not write"),
        (None, ["--export=support"], "would remove its"),
        (None, ["--min_probability=80"], "from 0 to 1"),
        (None, ["--classifier=export", "--backbone=b"], "Leave out --backbone"),
        (None, ["--reject=5"], "from 0 to 0.5"),
        (None, ["--reject=0.01"], "too few photos to set --reject=0.01. It takes 49 .* has 12"),
        (lambda s: (s / "dog").rename(s / "unknown"), ["--reject=0.1"], "A class is named unknown"),
        (None, ["--classes=deep"], "leaves"),
        (None, ["--onnx=support/cat/0.png"], "this command did not write"),
        (None, ["--tflite=support/cat/0.png"], "this command did not write"),
        (None, ["--ckpt=run"], "not both"),
    ],
)
def test_a_mistake_gets_one_message(predict, support, change, flags, message):
    if change:
        change(support)
    (said,) = predict("--support=support", *flags, status=1).err.splitlines()
    assert re.search(message, said)


def test_the_csv_has_the_runner_up_and_the_true_label_on_request(predict, classifier, support, tmp_path):
    write(tmp_path / "test/DOG/blend.png", png(queries()[0]))
    for _ in range(2):  # it knows its own file
        predict("--support=support", "--test=test", "--csv=labels.csv", "--csv_details")
    chances = classifier.predict_proba(queries()[0])[0]
    header, row = rows("labels.csv")
    assert header == ["path", "label", "probability", "runner_up", "runner_up_probability", "true_label"]
    assert row[3:] == [classifier.classes_[chances.argsort()[1]], f"{sorted(chances)[1]:.6f}", "dog"]


def test_by_default_a_strips_ends_are_seen_and_a_crop_is_said_to_miss_them(predict, tmp_path):
    cropping = replace(random_backbone(channels=3), pixels=PixelFormat(16, 3, crop=Crop(0.875, "bicubic")))
    cropping.save(tmp_path / "cropping.npz")
    for label, name in enumerate(("pitted", "scratched")):
        for number in range(3):
            strip = np.hstack([photo(label, number), photo(5, number), photo(label, number)])
            write(tmp_path / f"support/{name}/{number}.png", png(strip))
    flags = "--support=support", "--query=support/pitted", "--backbone=cropping.npz"
    said = predict(*flags, "--nowhole_frame").out
    assert re.search("half of 6 support photos.*half of 3 query photos.*like the support get 50%", said, re.S)
    assert "MediaPipe squeezes" in predict(*flags, "--nowhole_frame", "--mediapipe=model.tflite", status=1).err
    said = predict(*flags).out
    assert ("half of" in said, "like the support get 100%" in said) == (False, True)


def test_test_photos_that_score_far_below_the_estimate_get_a_note(predict, support, tmp_path):
    write_photos(tmp_path / "test", {"dog": 4, "cat": 4}, first=9)
    assert "score below the held-out support photos" in predict("--support=support", "--test=test").out
