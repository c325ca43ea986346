"""However a user's files state their split, it is used; or the message names what could not be read."""

import json
import shutil
import unicodedata

import numpy as np
import pytest

import metashot
from metashot import DataError, UserError
from metashot.data.benchmarks import standard_classes
from metashot.data.catalogue import load_dataset
from metashot.data.class_split import drawn
from metashot.data.labelled import SPLITS
from metashot.data.lists import listed_photos
from metashot.data.spec import DataSpec
from tests.data.images.samples import content, images, png, write, write_omniglot

STATED = {"train": ["ant", "bee", "sea lion"], "val": ["cat", "dog"], "test": ["eel", "fox"]}
EVERY = [name for names in STATED.values() for name in names]
CLEAN = {
    split: (tuple(names), b"".join(images(name, 2).tobytes() for name in names)) for split, names in STATED.items()
}


def load(root, name="folder", **options):
    return load_dataset(DataSpec(name, root, image_size=16, **options))


def class_folders(folder, names=EVERY):
    """Every class has the same file names."""
    for name in names:
        for number, pixels in enumerate(images(name, 2)):
            write(folder / name / f"{number}.png", png(pixels))
    return folder


def lines(template, names):
    return "".join(
        template.format(name=name, n=n) + "\n" for name in names for n in range(2 if "{n}" in template else 1)
    )


def closer_look(names):
    files = [f"/home/x/images/{name}/{n}.png" for name in names for n in range(2)]
    labels = [EVERY.index(name) for name in names for _ in range(2)]
    return json.dumps({"label_names": EVERY, "image_names": files, "image_labels": labels})


# Where the images are, where each split's list is, and its text.
LISTS = {
    "classes beside the folders": (".", "{}.txt", lambda names: lines("{name}", names)),
    "classes in nested folders": ("x/data", "x/splits/theirs/{}.txt", lambda names: lines("{name}", names)),
    "classes from Windows": ("images", "{}_classes.TXT", lambda names: "\ufeff" + lines("{name}\r\n", names).upper()),
    "classes under a title": ("images", "{}.csv", lambda names: "Mine\n\nclass;count\n" + lines("{name};2", names)),
    "classes in JSON": ("images", "{}.json", json.dumps),
    "class roots": ("images", "{}.json", lambda names: json.dumps({"class_roots": [f"./a/{n}/" for n in names]})),
    "files in JSON": ("images", "{}.json", closer_look),
    "files by class": ("images", "{}.json", lambda names: json.dumps({n: ["0.png", "1.png"] for n in names})),
    "files with other headers": (
        "images",
        "{}.csv",
        lambda names: "class_name,image_name\n" + lines("{name},{n}.png", names),
    ),
    "files in a split folder": (
        "images",
        "split/{}.csv",
        lambda names: "filename, label, x\n" + lines("{name}/{n}.png,{name},3,1", names),
    ),
    "files alone": (".", "lists/{}_list.txt", lambda names: lines("{name}/{n}.png", names)),
    "files and labels": ("data", "{}.txt", lambda names: lines("data/{name}/{n}.jpg {name}", names)),
}


def write_lists(root, style="classes beside the folders", stated=STATED):
    under, pattern, text = LISTS[style]
    for split, names in stated.items():
        write(root / pattern.format(split), text(names).encode())
    return class_folders(root / under) and root


@pytest.mark.parametrize("style", LISTS)
def test_lists_beside_the_images_are_the_split(style, tmp_path, capsys):
    dataset = load(write_lists(tmp_path / "unzipped", style).parent)
    assert (content(dataset), dataset.uses_split_seed) == (CLEAN, False)
    assert "Note" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("split.json", json.dumps({"base": STATED["train"], "val": STATED["val"], "novel": STATED["test"]})),
        ("splits.csv", "Class,Split\n" + "".join(lines("{name}," + split, names) for split, names in STATED.items())),
    ],
)
def test_one_file_may_hold_all_three(file, text, tmp_path):
    write(class_folders(tmp_path) / file, text.encode())
    assert content(load(tmp_path)) == CLEAN


@pytest.mark.parametrize("names", [("base", "val", "novel"), ("Meta-Train", "meta_val", "test_set")])
def test_split_folders_have_many_names(names, tmp_path):
    for name, classes in zip(names, STATED.values(), strict=True):
        class_folders(tmp_path / name, classes)
    assert content(load(tmp_path)) == CLEAN


def test_the_fields_pickles_and_arrays(tmp_path):
    for split, names in STATED.items():
        pixels, labels = np.concatenate([images(name, 2) for name in names]), np.repeat(range(len(names)), 2).tolist()
        for folder, prefix in (("cifar-fs", "CIFAR_FS"), ("fc100", "FC100")):
            write(tmp_path / folder / f"{prefix}_{split}.pickle", {"data": pixels, "labels": labels})
        write(tmp_path / f"tieredimagenet/{split}_labels.pkl", {"labels": labels})
        np.savez_compressed(tmp_path / f"tieredimagenet/{split}_images.npz", images=pixels[..., ::-1])  # as BGR
    for dataset in (*(load(tmp_path, name) for name in ("cifar_fs", "fc100", "tiered")), load(tmp_path / "fc100")):
        assert [rows for _, rows in content(dataset).values()] == [rows for _, rows in CLEAN.values()]


def test_a_benchmarks_bare_class_folders_get_its_standard_split_or_a_request_for_one(tmp_path):
    standard = {split: tuple(sorted(standard_classes("CIFAR-FS", split)[:2])) for split in SPLITS}
    class_folders(tmp_path / "cifar100/data", [name for names in standard.values() for name in names])
    assert {name: split.classes for name, split in load(tmp_path, "cifar_fs").splits.items()} == standard
    class_folders(tmp_path / "CUB_200_2011/images")
    with pytest.raises(DataError, match="says how CUB's classes are split"):
        load(tmp_path, "cub")
    write(tmp_path / "CUB_200_2011/train_test_split.txt", b"1 0\n2 1\n")
    with pytest.raises(DataError, match=r"train_test_split\.txt does not say.*'class_split': 'DIR'"):
        load(tmp_path, "cub")
    assert content(load(tmp_path, "cub", class_split=str(write_lists(tmp_path / "mine")))) == CLEAN


@pytest.mark.parametrize("present", [["test"], ["val", "test"]])
def test_classes_to_test_on_are_never_trained_on(present, tmp_path):
    for split in present:
        class_folders(tmp_path / split, STATED[split])
    assert content(load(tmp_path)) == {split: CLEAN[split] for split in present}
    with pytest.raises(DataError, match="no train classes here"):
        metashot.train("aml_folder", data_dir=tmp_path, workdir=tmp_path / ".run", settings={"image_size": 16})


def test_a_lone_list_of_test_classes_is_kept_and_the_rest_is_drawn_aloud(tmp_path, capsys):
    dataset = load(write_lists(tmp_path, stated={"test": STATED["test"]}))
    assert content(dataset)["test"] == CLEAN["test"]
    assert "the val classes were drawn by metashot" in dataset.class_split
    assert "the val classes were drawn by metashot" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.xlsx": b"PK", "test.xlsx": b"PK"}, r"train\.xlsx is not a list that metashot reads"),
        ({"test.txt": "eel\n".encode("utf-16")}, r"test\.txt is not UTF-8"),
        ({"train.json": b"{", "test.json": b"[]"}, r"train\.json is not a JSON list"),
        ({"train.txt": b"ant\nelk\n", "test.txt": b"eel"}, r"no images: elk \(.*train\.txt, line 2\)"),
        ({"train.txt": b"ant", "test.txt": b"ant"}, "ant is listed for both train and test"),
        ({"a/test.txt": b"eel", "b/test.txt": b"ant"}, r"several splits.*a/test\.txt.*b/test\.txt"),
        ({"test/owl/0.png": png(images("owl")[0])}, "test looks like a split"),
    ],
)
def test_what_looks_like_a_split_and_cannot_be_used_is_named(files, message, tmp_path):
    for name, data in files.items():
        write(class_folders(tmp_path) / name, data)
    with pytest.raises(DataError, match=message):
        load(tmp_path)


def test_notes_that_are_named_like_a_split_are_passed_over_by_name(tmp_path, capsys):
    write(write_lists(tmp_path) / "training notes.txt", b"Try a higher rate.")
    assert content(load(tmp_path)) == CLEAN
    assert "training notes.txt" in capsys.readouterr().err


def test_files_of_an_unknown_form_are_not_called_missing(tmp_path):
    write(tmp_path / "miniimagenet/data.h5", b"")
    for name, root in (("mini", tmp_path), ("folder", tmp_path / "miniimagenet")):
        with pytest.raises(DataError, match=r"miniimagenet holds data\.h5, which is no form.*class folders"):
            load(root, name)


@pytest.mark.parametrize("style", ["files with other headers", "files alone"])
def test_a_missing_file_is_never_replaced_by_a_namesake(style, tmp_path):
    write_lists(tmp_path, style)
    next(tmp_path.glob("**/ant/1.png")).rename(next(tmp_path.glob("**/bee")) / "7.png")
    listed = next(tmp_path.glob("**/train*"))
    listed.write_text(listed.read_text().replace("ant/1.png", "ant/7.png").replace("ant,1.png", "ant,7.png"))
    with pytest.raises(DataError, match=r"files are not in .*7\.png"):
        load(tmp_path)


def test_finding_a_listed_file_looks_at_no_namesake(tmp_path):
    find = listed_photos._Index(class_folders(tmp_path))
    for file in ("0.png", "ant/0.png", "/elsewhere/ant/0.png"):
        assert find.candidates(listed_photos.Entry("", "train", file, "ant")) == [tmp_path / "ant/0.png"]


def test_two_spellings_of_a_name_are_one_name(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "ábc") for form in ("NFC", "NFD"))
    write_lists(tmp_path, "files with other headers")
    (tmp_path / "images/ant").rename(tmp_path / "images" / decomposed)
    text = (tmp_path / "train.csv").read_text().replace("ant", composed, 1).replace("ant", decomposed)
    (tmp_path / "train.csv").write_text(text)
    train = load(tmp_path).splits["train"]
    assert (train.classes, list(train.counts)) == (("bee", "sea lion", composed), [2, 2, 2])


def test_links_are_followed_out_of_the_tree_and_never_back_into_it(tmp_path, capsys):
    root = write_lists(tmp_path / "data")
    shutil.move(root / "bee", tmp_path / "bee")
    for link, target in {
        "bee": "../bee",
        "ant/up": "..",
        "ant/over": "../cat",
        "ant/top": "../..",
        "alias": "dog",
    }.items():
        (root / link).symlink_to(target)
    assert content(load(root)) == CLEAN
    assert capsys.readouterr().err.count("passed over the link") == 4


def test_omniglots_random_split_is_mamls_and_follows_its_seed(tmp_path):
    names = [name for split in SPLITS for name in standard_classes("Omniglot", split)]
    first, second = (drawn(names, [None] * 1623, SPLITS[1:], seed, {"test": 423, "val": 100}) for seed in (0, 1))
    assert [first.count(split) for split in SPLITS] == [1100, 100, 423]
    assert first != second
    preset, data_dir = "aml_omniglot_5way_1shot", write_omniglot(tmp_path)
    with pytest.raises(UserError, match="split_seed=1 would have no effect: the split of the classes is Vinyals's"):
        metashot.prepare(preset, data_dir=data_dir, settings={"split_seed": 1})
    data = metashot.prepare(preset, data_dir=data_dir, settings={"split_seed": 1, "class_split": "random"})
    assert len(data["splits"]["test"]["class_names"]) == 3
