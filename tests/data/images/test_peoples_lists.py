"""Labelled photos in the forms that other tools export. Each gives its right classes, or a message with the cause."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metashot import DataError
from metashot.classifier.photos.listings import ListingOptions, read_sources, read_test
from metashot.data.catalogue import load_dataset
from metashot.data.lists.list_tables import Columns
from metashot.data.lists.photo_folders import labelled_photos
from metashot.data.spec import DataSpec
from metashot.runs import upgrade
from tests.data.images.samples import images, png, write, write_classes

BIRDS = ("crow", "gull", "wren")
SPLIT = {"train": ("ant", "bee"), "val": ("cat", "dog"), "test": ("eel", "fox")}
EVERY = [name for names in SPLIT.values() for name in names]


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def each(classes, template):
    """{c} is the class, {i} its number, {n} the photo's number and {odd} that one's parity."""
    return [template.format(c=name, i=i, n=n, odd=n % 2) for i, name in enumerate(classes) for n in range(4)]


def photos(template, classes=BIRDS):
    for path, pixels in zip(
        each(classes, template), np.concatenate([images(name, 4) for name in classes]), strict=True
    ):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def sheet(path, header, row, classes=BIRDS, encoding="utf-8"):
    write(Path(path), "\n".join([header, *each(classes, row)]).encode(encoding))


def support(*paths, **columns):
    """The label that each photo gets last, by the class whose picture it is."""
    listing = read_sources(map(Path, paths), [], ListingOptions(columns=Columns(**columns)))[-1]
    return dict(zip((Path(picture.name).stem for picture in listing.pictures), listing.labels, strict=True))


def expected(template="{i}_{n}", classes=BIRDS):
    return dict(zip(each(classes, template), each(classes, "{c}"), strict=True))


def prepared(**options):
    return load_dataset(DataSpec("folder", Path("set"), image_size=16, **options))


def classes_in(dataset):
    return {name: split.classes for name, split in dataset.splits.items()}


@pytest.mark.parametrize(
    ("files", "header", "row"),
    [
        ("line{odd}/{i}_{n}.jpg", "Filename,Defect", "line{odd}/{i}_{n}.jpg,{c}"),
        ("images/{i}_{n}.jpg", "FILE_NAME,CATEGORY,SUPER_CATEGORY", "{i}_{n}.jpg,{c},"),
        ("{i}_{n}.jpg", "id,label", "{i}_{n},{c}"),
        ("{i}_{n}.jpg", "image_id,label", "{i}_{n},{c}"),
        ("{i}_{n}.png", "name,label", "{i}_{n}.png,{c}"),
        ("{i}_{n}.png", "filenames,cats", "{i}_{n}.png,{c}"),
        ("{i}_{n}.png", "Image Index,Finding Labels,Follow-up #", "{i}_{n}.png,{c},{n}"),
        ("{i}_{n}.png", ",file,kind", "{i}{n},{i}_{n}.png,{c}"),
        ("{i}_{n}.png", "", "{c}\t{i}_{n}.png"),
        ("{i}_{n}.png", "file,class_id,class_name", "{i}_{n}.png,{i},{c}"),
        ("{i}_{n}.png", "path,label,probability,true_label", "{i}_{n}.png,crow,0.5,{c}"),
        ("{i}_{n}.png", "Bild;Art", '"{i}_{n}.png";"{c}"'),
    ],
)
def test_the_label_is_the_only_column_that_it_can_be(files, header, row):
    photos(files)
    sheet("sheet.csv", header, row)
    assert support("sheet.csv") == expected()


@pytest.mark.parametrize(
    ("header", "file", "marks"), [("filename, ", "{}.jpg", (" 0", " 1")), ("image,", "{}", ("0.0", "1.0"))]
)
def test_a_column_for_each_class(header, file, marks):
    photos("{i}_{n}.jpg")
    rows = [
        ",".join([file.format(name), *(marks[label == one] for one in BIRDS)]) for name, label in expected().items()
    ]
    write(Path("truth.csv"), "\n".join([header + ",".join(BIRDS), *rows]).encode())
    assert support("truth.csv") == expected()
    write(Path("truth.csv"), "\n".join([header + ",".join(BIRDS), rows[0].replace(marks[0], marks[1]), *rows]).encode())
    with pytest.raises(DataError, match="line 2"):
        support("truth.csv")


@pytest.mark.parametrize("header", ["file,bird,place", "file,label,category"])
def test_two_columns_that_fit_are_shown_and_a_flag_settles_it(header):
    photos("{i}_{n}.png")
    sheet("sheet.csv", header, "{i}_{n}.png,{c},site{odd}")
    with pytest.raises(DataError, match=r"'crow'.*'site0'.*label_column=NAME"):
        support("sheet.csv")
    assert support("sheet.csv", label=header.split(",")[1]) == expected()


def test_a_spreadsheet_that_dropped_leading_zeros_still_means_the_classes():
    numbers = ("007", "012", "1.50")
    photos("photos/{c}/{i}_{n}.jpg", numbers)
    write(Path("saved.csv"), b"path,label,probability\r\nphotos/007/0_0.jpg,12,0.9\r\nphotos/012/1_0.jpg,1.5,1\r\n")
    assert support("photos", "saved.csv") == {"0_0": "012", "1_0": "1.50"}


def test_cvats_numbers_get_their_names_and_two_tags_are_refused():
    photos("{i}_{n}.jpg")
    write(Path("synsets.txt"), "\n".join(BIRDS).encode())
    sheet("default.txt", "", "{i}_{n}.jpg {i}")
    assert support("default.txt") == expected()
    write(Path("default.txt"), Path("default.txt").read_bytes().strip().replace(b"jpg 0", b"jpg 0 2", 1))
    with pytest.raises(DataError, match="line 1: '0 2' looks like several labels"):
        support("default.txt")


def test_a_path_in_another_encoding_is_blamed_on_the_encoding():
    photos("pièces/{i}_{n}.jpg")
    photos("other/{i}_{n}.jpg")
    sheet("list.csv", "path;label", "pièces\\{i}_{n}.jpg;{c}", encoding="cp1252")
    with pytest.raises(DataError, match="Save the list as UTF-8"):
        support("list.csv")


def test_a_list_in_a_folder_beats_the_names_of_its_folders_everywhere():
    photos("set/batch{odd}/{i}_{n}.png", EVERY)
    sheet("set/labels.csv", "file,label", "batch{odd}/{i}_{n}.png,{c}", EVERY)
    assert support("set") == expected(classes=EVERY)
    assert sorted(sum(classes_in(prepared()).values(), ())) == EVERY
    assert set(support("set", label="folder").values()) == {"batch0", "batch1"}
    sheet("set/labels.csv", "file,photographer", "batch{odd}/{i}_{n}.png,{c}", EVERY)
    for read in (prepared, lambda: support("set")):
        with pytest.raises(DataError, match="may be its folders or the labels in"):
            read()


def test_stray_tables_and_a_models_own_labels_leave_class_folders_as_they_are():
    photos("set/{c}/{i}_{n}.png")
    sheet("set/labels.csv", "path,label,probability", "set/{c}/{i}_{n}.png,crow,0.5")
    sheet("set/files.txt", "", "{c}/{i}_{n}.png {i}")
    write(Path("set/costs.csv"), b"id,name,price\n1,lens,300\n2,tripod,80")
    assert support("set") == expected()


def test_one_list_beside_flat_images_is_divided_as_class_folders_are():
    photos("set/images/{i}_{n}.png", EVERY)
    sheet("set/labels.csv", "FILE_NAME,CATEGORY,SUPER_CATEGORY", "{i}_{n}.png,{c},", EVERY)
    photos("folders/{c}/{n}.png", EVERY)
    by_folders = load_dataset(DataSpec("folder", Path("folders"), image_size=16))
    assert prepared().provenance()["splits"] == by_folders.provenance()["splits"]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_flat_splits_with_a_list_in_each(kind):
    for folder, classes in zip(("train", "validation", "test"), SPLIT.values(), strict=True):
        photos(f"set/{folder}/{{i}}_{{n}}.jpg", classes)
    with pytest.raises(DataError, match="are splits, not classes"):
        prepared()
    for folder, classes in zip(("train", "validation", "test"), SPLIT.values(), strict=True):
        row = "{i}_{n}.jpg,{c}" if kind == "csv" else '{{"file_name": "{i}_{n}.jpg", "label": "{c}"}}'
        sheet(f"set/{folder}/metadata.{kind}", "file_name,label" if kind == "csv" else "", row, classes)
    assert classes_in(prepared()) == SPLIT
    assert prepared(class_split="all").split("all").classes == tuple(EVERY)
    with pytest.raises(DataError, match="holds splits, not classes"):
        support("set")


def test_bare_ids_in_a_list_for_each_split():
    photos("set/images/{c}{n}.jpg", EVERY)
    for split, classes in SPLIT.items():
        sheet(f"set/{split}.csv", "id,label", "{c}{n},{c}", classes)
    assert classes_in(prepared()) == SPLIT


def test_pairs_of_a_superclass_and_a_class():
    photos("set/data/{c}/{n}.png", EVERY)
    for split, classes in SPLIT.items():
        write(Path(f"set/{split}.json"), json.dumps([["animals", name] for name in classes]).encode())
    assert classes_in(prepared()) == SPLIT


def test_lists_that_divide_each_classes_images_are_no_split_of_the_classes():
    photos("set/images/{c}/{c}_{n}.jpg", EVERY)
    for number, split in enumerate(SPLIT):
        write(Path(f"set/labels/{split}1.txt"), "\n".join(f"{name}/{name}_{number}.jpg" for name in EVERY).encode())
    with pytest.raises(DataError, match=r"train1\.txt.*give the same classes to several splits.*class_split"):
        prepared()
    write(Path("set/dtd_splits.json"), json.dumps(SPLIT).encode())
    assert classes_in(prepared()) == SPLIT


@pytest.mark.parametrize("listed", [["arrow", "target", "eel"], ["target", "arrow", "eel"]])
def test_a_class_that_is_named_like_a_header_is_a_class(listed):
    photos("set/images/{c}/{n}.png", ["arrow", "target", *EVERY])
    write(Path("set/test.txt"), "\n".join(listed).encode())
    write(Path("set/val.txt"), b"class\ncat\ndog")
    found = classes_in(prepared())
    assert (found["test"], found["val"]) == (("arrow", "eel", "target"), ("cat", "dog"))


def test_copies_count_once_in_a_class_and_a_class_copied_into_another_split_is_refused():
    for split, classes in SPLIT.items():
        photos(f"set/{split}/{{c}}/{{n}}.png", classes)
    clean = prepared()
    Image.open("set/test/eel/0.png").save("set/test/eel/again.bmp")
    assert np.array_equal(*(np.concatenate(list(one.split("test").rows_by_class())) for one in (clean, prepared())))
    write(Path("set/test/eel/shared.png"), Path("set/train/ant/0.png").read_bytes())
    assert [caveat.kind for caveat in prepared().caveats] == ["leak"]
    for number in (1, 2, 3):
        write(Path(f"set/test/renamed/{number}.png"), Path(f"set/train/bee/{number}.png").read_bytes())
    with pytest.raises(DataError, match=r"train/bee/\d\.png and .*test/renamed/\d\.png"):
        prepared()


def test_a_raw_file_beside_its_jpeg_is_passed_over_with_a_note(capsys):
    photos("set/{c}/DSC_{n}.JPG", EVERY)
    for jpeg in Path("set").rglob("*.JPG"):
        Image.open(jpeg).resize((8, 8)).save(jpeg.with_suffix(".NEF"), "TIFF")
    assert sum(len(split.order) for split in prepared().splits.values()) == 24
    assert "passed over 24 raw files" in capsys.readouterr().err
    assert len(read_sources([Path("set")], [], ListingOptions())[0].pictures) == 24


@pytest.mark.parametrize(
    ("levels", "tags", "greys"),
    [
        ((250, 260, 4000), {}, [15, 16, 250]),
        ((8, 512, 1023), {}, [2, 128, 255]),
        ((64, 128, 250), {281: 4095}, [4, 8, 15]),
    ],
)
def test_deep_images_have_their_stated_depth_or_one_scale_for_the_set(levels, tags, greys):
    for name, level in zip(BIRDS, levels, strict=True):
        Path(f"set/{name}").mkdir(parents=True)
        Image.fromarray(np.full((16, 16), level, np.uint16)).save(f"set/{name}/flat.tif", tiffinfo=tags)
    assert [rows.max() for rows in prepared(class_split="all").split("all").rows_by_class()] == greys


def test_a_test_list_must_have_the_truth_for_every_photo():
    photos("{i}_{n}.png")
    sheet("labels.csv", "path,label,probability", "{i}_{n}.png,{c},0.9")
    with pytest.raises(DataError, match=r"a model's own.*label_column=label"):
        read_test(Path("labels.csv"), BIRDS, ListingOptions(), rejects=False)
    assert (
        len(read_test(Path("labels.csv"), BIRDS, ListingOptions(columns=Columns(label="label")), rejects=False).labels)
        == 12
    )
    write(Path("some.csv"), b"path,label\n0_0.png,crow\n0_1.png,unsure")
    with pytest.raises(DataError, match="1 photos are labelled unsure"):
        read_test(Path("some.csv"), BIRDS, ListingOptions(), rejects=False)


def test_features_from_other_code_are_told_how_to_save_them():
    write(Path("set/novel_features.plk"), pickle.dumps({0: [np.zeros(3)]}))
    with pytest.raises(DataError, match=r"For features of your own.*pickle\.dump"):
        load_dataset(DataSpec("mini_features", Path("set")))
    for split in SPLIT:
        with zipfile.ZipFile(f"set/{split}_embeddings.pkl", "w") as archive:
            archive.writestr("data.pkl", b"")
    with pytest.raises(DataError, match=r"is a zip.*pickle\.dump"):
        load_dataset(DataSpec("mini_features", Path("set")))


def test_tieredimagenets_classes_get_their_wordnet_ids():
    write(Path("set/tiered-imagenet-class_names.txt"), "\n".join(f"{name}, a kind" for name in EVERY).encode())
    write(Path("set/tiered-imagenet-synsets.txt"), "\n".join(f"n0000000{n}" for n in range(6)).encode())
    for split, classes in SPLIT.items():
        write(Path(f"set/tiered-imagenet-{split}_images_png.pkl"), [png(images(name, 1)[0]) for name in classes])
        labels = {"label_specific": [0, 1], "label_specific_str": [f"{name}, a kind" for name in classes]}
        write(Path(f"set/tiered-imagenet-{split}_labels.pkl"), labels)
    assert load_dataset(DataSpec("tiered", Path("set"), image_size=16)).split("test").classes == (
        "n00000004",
        "n00000005",
    )


def test_tieredimagenets_crane_is_the_bird_and_a_run_from_before_it_had_that_name_still_opens():
    write(Path("set/class_names.txt"), b"crane\ncrane\ntench\nstork")
    write(Path("set/synsets.txt"), b"n02012849\nn03126707\nn01440764\nn02002556")
    for split, word in zip(SPLIT, ("crane", "tench", "stork"), strict=True):
        write(Path(f"set/{split}_images_png.pkl"), [png(images(word, 1)[0])])
        write(Path(f"set/{split}_labels.pkl"), {"label_specific": [0], "label_specific_str": [word]})
    dataset = load_dataset(DataSpec("tiered", Path("set"), image_size=16))
    assert dataset.split("train").classes == ("n02012849",)
    found, recorded = dataset.provenance(), dataset.provenance()
    recorded["splits"]["train"]["fingerprint"] = "of another order"
    assert upgrade.checkpoint({"format_version": 2, "preset": "", "settings": {}, "data": recorded})[
        "may_be_read_differently"
    ]
    assert upgrade.is_read_differently(recorded, found, is_same_folder=False)


@pytest.mark.parametrize(
    ("row", "message"), [("{},", "has no labels in its column label"), ("{},a,holdout", "the split is 'holdout'")]
)
def test_a_list_that_cannot_be_read_does_not_give_way_to_the_folders(row, message, tmp_path):
    write_classes(tmp_path, ["monday", "tuesday"], count=2)
    photos = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png")]
    write(tmp_path / "labels.csv", "\n".join(["path,label,split", *map(row.format, photos)]).encode())
    with pytest.raises(DataError, match=message):
        labelled_photos(tmp_path)


def counts_in(folder, **options):
    splits = load_dataset(DataSpec("folder", Path(folder), **options)).splits
    return {name: dict(zip(split.classes, split.counts.tolist(), strict=True)) for name, split in splits.items()}


@pytest.mark.parametrize(("boxes", "message"), [("0\t0\t9\t9", "would leave out"), ("{n}\t0\t9\t9", "which column")])
def test_tiny_imagenets_layout_is_not_read_as_less_than_it_is(boxes, message):
    photos("set/train/{c}/images/{c}_{n}.png")
    photos("set/val/images/val_{i}{n}.png")
    Path("set/val/val_annotations.txt").write_text("\n".join(each(BIRDS, "val_{i}{n}.png\t{c}\t" + boxes)))
    with pytest.raises(DataError, match=message):
        counts_in("set")
    with pytest.raises(DataError, match=r"would leave out the class folders in set/train"):
        counts_in("set", label_column="2")


@pytest.mark.parametrize(
    "content",
    [
        [{"Support": [["cat/0.png"], ["dog/0.png"]], "Query": [["cat/1.png"], ["dog/1.png"]]}],
        {"images": [{"id": 1, "file_name": "cat/0.png"}], "annotations": [{"image_id": 1, "bbox": [0, 0, 1, 1]}]},
    ],
    ids=["episodes", "boxes"],
)
def test_a_file_that_is_no_list_does_not_block_the_folders_beside_it(content):
    for split, classes in SPLIT.items():
        photos(f"set/{split}/{{c}}/{{n}}.png", classes)
    without = counts_in("set")
    Path("set/val1000Episode.json").write_text(json.dumps(content))
    assert counts_in("set") == without


@pytest.mark.parametrize("blank", ["", "-1", "nan", "NaN"])
def test_a_photo_with_no_label_joins_no_class_in_a_list(blank):
    photos("set/{i}{n}.png")
    lines = each(BIRDS, "{i}{n}.png,{c}")
    Path("set/labels.csv").write_text("\n".join(["path,label", f"00.png,{blank}", *lines[1:]]))
    assert counts_in("set", class_split="all") == {"all": {"crow": 3, "gull": 4, "wren": 4}}
    assert len(labelled_photos(Path("set/labels.csv")).labels) == 11


def test_folders_are_tidied_as_labels_are():
    photos("set/{c}/{n}.png", ["sea gull", "sea\u00a0gull ", "wren", "-1"])
    assert counts_in("set", class_split="all") == {"all": {"sea gull": 8, "wren": 4}}
    assert labelled_photos(Path("set")).labels == ["sea gull"] * 8 + ["wren"] * 4
