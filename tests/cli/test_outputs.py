"""No command changes a byte of a user's files, wherever its output is pointed."""

import json
import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import metashot
from metashot import Classifier
from metashot.classifier.export import storage
from metashot.classifier.export.targets import csv_target
from metashot.cli.main import main
from metashot.utils.files import read_archive, write_archive, write_json
from tests.classifier.photos import queries, write_photos
from tests.data.images.samples import write
from tests.helpers import ROOT, grouped_cases, latest, random_backbone, users_model, write_features

pytestmark = pytest.mark.xdist_group("outputs")
PREDICT = ["predict", "--support=photos", "--query=photos/cat", "--backbone=backbone.npz"]
HEADS = ["benchmark", "--methods=centroid", "--datasets=mini_features", "--data_dir=data", "--tasks=2", "--shots=1"]
COMMANDS = [
    *([*PREDICT, f"--{flag}"] for flag in ("csv", "report", "export")),
    ["predict", "--classifier=export", "--export"],
    *(["evaluate", "--ckpt=run", "--tasks=2", f"--{flag}"] for flag in ("json", "predictions")),
    *(["compare", "result.json", "result.json", f"--{flag}"] for flag in ("json", "out")),
    ["train", "--config=centroid_mini_1shot", "--data_dir=data", "--set=validation_tasks=3", "--seed=1", "--workdir"],
    ["pretrain", "--config=conv4_folder", "--data_dir=photos", "--workdir"],
    ["embed", "--backbone=backbone.npz", "--images=photos", "--out"],
    ["reproduce", "awgim_table1", "--only=centroid_mini_1", "--data_dir=data", "--tasks=2", "--workdir"],
    [*HEADS, "--workdir"],
]
# Under each name that some command writes.
THEIRS = [
    *("run.json", "backbone.npz", ".lock", "checkpoints/latest.npz", "provenance.json", "train_embeddings.pkl"),
    *("README.md", "benchmark.md", "benchmark.json", "tables/awgim_table1.tex", "notes.csv", "notes.json"),
]


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and not path.is_symlink()}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    root = tmp_path_factory.mktemp("home")
    write_photos(root / "photos")
    write_features(root / "data")
    random_backbone(channels=3).save(root / "backbone.npz")
    run = metashot.train(
        "centroid_mini_1shot", workdir=root / "run", data_dir=root / "data", settings={"validation_tasks": 2}
    )
    write_json(root / "result.json", metashot.evaluate(run, tasks=2))
    shutil.copytree(ROOT / "tests/stored/export_v1", root / "export")
    write_photos(root / "export/assets")
    for number, name in enumerate(THEIRS):
        write(root / f"theirs{number}" / name, b'{"format_version": 1, "mine": true}')
    return root


def test_no_output_flag_changes_a_users_file(home, monkeypatch, eagerly):
    monkeypatch.chdir(home)
    monkeypatch.setattr(storage, "write_saved_model", lambda *_: None)
    monkeypatch.setattr(
        "metashot.experiments.worker.run_in_subprocess", lambda call, *given, **named: call(*given, **named)
    )
    monkeypatch.setattr("metashot.experiments.leaderboard.Leaderboard.as_png", lambda _: b"")
    before, everything = files(home), {*home.rglob("*")}
    inputs = [
        *(
            "photos",
            "photos/cat",
            "photos/cat/0.png",
            "backbone.npz",
            "run",
            "run/run.json",
            "run/checkpoints/best.npz",
        ),
        *(
            "data",
            "data/embeddings/miniImageNet/center",
            "export",
            "export/assets",
            "export/assets.extra",
            "result.json",
        ),
    ]
    theirs = [f"theirs{number}/{part}" for number, name in enumerate(THEIRS) for part in ("", name, name.split(".")[0])]

    def point(command, place, how):
        target = home / place
        if how != "directly" and (how == "symlink" or target.is_file()):
            (os.symlink if how == "symlink" else os.link)(target, target := home / "link.csv")
        status = main([*command[:-1], f"{command[-1]}={target}"])
        backups = {path.read_bytes() for path in home.rglob("*.backup1*") if path.is_file()}
        changed = [path for path, content in before.items() if not path.is_file() or path.read_bytes() != content]
        for path in sorted({*home.rglob("*")} - everything, reverse=True):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
        # A result or a run's record that looks like the command's own earlier output is kept under another name.
        if len(changed) == 1 and changed[0].name in ("result.json", "run.json") and before[changed[0]] in backups:
            kept = changed.pop()
            kept.write_bytes(before[kept])
        assert not changed
        return status

    @settings(max_examples=60)
    @given(
        st.sampled_from(COMMANDS),
        st.sampled_from(inputs + theirs),
        st.sampled_from(["directly", "symlink", "hard link"]),
    )
    def anywhere(command, place, how):
        point(command, place, how)

    anywhere()
    for command in COMMANDS:
        if command[-1] != "--out":  # which `compare` takes as the start of four names
            assert [point(command, place, "symlink") for place in ("backbone.npz", "photos/cat/0.png")] == [1, 1]
    for number in range(4):
        assert point(COMMANDS[8], f"theirs{number}", "directly") == 1
    assert [point(command, "export", "directly") for command in COMMANDS[2:4]] == [1, 1]


EDITED = {
    "labels.csv": [*PREDICT, "--csv=labels.csv"],
    "report.html": [*PREDICT, "--report=report.html"],
    "exported/README.md": [*PREDICT, "--export=exported"],
    "out.json": ["evaluate", "--ckpt=run", "--tasks=2", "--json=out.json"],
    "out.csv": ["evaluate", "--ckpt=run", "--tasks=2", "--predictions=out.csv"],
    "compared.json": ["compare", "result.json", "result.json", "--json=compared.json"],
    **{f"table/benchmark.{kind}": [*HEADS, "--workdir=table"] for kind in ("md", "tex", "csv", "png", "json")},
    "runs/tables/awgim_table1.md": [*COMMANDS[-2][:-1], "--set=validation_tasks=2"],
    "features/provenance.json": ["embed", "--backbone=backbone.npz", "--images=photos", "--out=features"],
    "features/test_embeddings.pkl": ["embed", "--backbone=backbone.npz", "--images=photos", "--out=features"],
    "run/run.json": ["train", "--workdir=run"],
}
QUICK = ("labels.csv", "exported/README.md", "table/benchmark.md", "features/provenance.json")


@pytest.mark.parametrize("output", grouped_cases(EDITED, QUICK, "edited"))
def test_an_untouched_output_is_replaced_and_an_edit_of_one_byte_is_kept(output, home, tmp_path, monkeypatch, eagerly):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home"))
    monkeypatch.setattr(storage, "write_saved_model", lambda *_: None)
    monkeypatch.setattr(
        "metashot.experiments.worker.run_in_subprocess", lambda call, *given, **named: call(*given, **named)
    )
    assert main(EDITED[output]) == 0
    first, backups = Path(output).read_bytes(), set(Path().rglob("*.backup*"))
    assert (main(EDITED[output]), set(Path().rglob("*.backup*"))) == (0, backups)

    @settings(max_examples=2)
    @given(st.floats(0, 1, exclude_max=True))
    def edit_and_run_again(place):
        edited = bytearray(first)
        edited[int(place * len(edited))] ^= 1
        Path(output).write_bytes(edited)
        main(EDITED[output])
        assert bytes(edited) in files(Path()).values()

    edit_and_run_again()


def test_an_output_that_the_cache_does_not_know_is_kept_aloud(tmp_path, capsys):
    saved_again = b"path;label;probability\r\na.png;cat;0,5\r\n"
    write(tmp_path / "labels.csv", saved_again)
    csv_target(tmp_path / "labels.csv", []).write(b"new")
    assert files(tmp_path) == {tmp_path / "labels.csv": b"new", tmp_path / "labels.backup1.csv": saved_again}
    assert "kept as labels.backup1.csv" in capsys.readouterr().err


def test_two_writers_of_one_file_leave_one_whole_file(tmp_path):
    contents = [
        b"\xef\xbb\xbfpath,label,probability\r\n" + row * 999 for row in (b"a,b,0.500000\r\n", b"cc,d,1.000000\r\n")
    ]
    first, second = (csv_target(tmp_path / "labels.csv", []) for _ in contents)
    with first.writing() as one, second.writing() as other:
        one.write(contents[0])
        other.write(contents[1])
    assert list(files(tmp_path).values()) == contents[:1]


def test_odd_paths_work_or_get_a_message(home, tmp_path, refused, monkeypatch, eagerly):
    monkeypatch.chdir(home)
    odd = tmp_path / os.fsdecode(b"caf\xe9")
    (tmp_path / "loop").symlink_to("loop")
    for command in (COMMANDS[0], COMMANDS[2], COMMANDS[4], COMMANDS[8], COMMANDS[10]):
        assert "symbolic links" in refused(*command[:-1], f"{command[-1]}={tmp_path / 'loop/x'}")
    for command in (COMMANDS[2], COMMANDS[8]):
        assert "not UTF-8" in refused(*command[:-1], f"{command[-1]}={odd}")
    assert main([*HEADS, f"--workdir={odd}"]) == 0


@pytest.mark.thorough
def test_a_record_that_lacks_any_key_gets_a_message_or_is_not_needed(home, tmp_path, eagerly):
    def without_each(record):
        for key, value in record.items():
            yield {name: kept for name, kept in record.items() if name != key}
            if isinstance(value, dict) and key not in ("settings", "per_class", "baseline", "versions"):
                yield from (record | {key: inner} for inner in without_each(value))

    statuses = set()
    for result in without_each(json.loads((home / "result.json").read_text())):
        write_json(tmp_path / "a.json", result)
        statuses.add(main(["compare", str(tmp_path / "a.json"), str(home / "result.json")]))
    record, arrays = read_archive(latest(home / "run").path)
    for lacking in without_each(record):
        write_archive(tmp_path / "a.npz", lacking, arrays)
        statuses.add(main(["evaluate", f"--ckpt={tmp_path / 'a.npz'}", "--tasks=2"]))
    assert statuses == {0, 1}


def test_a_flipped_bit_or_a_keras_file_gets_its_true_cause(home, tmp_path, refused):
    whole = latest(home / "run").path.read_bytes()
    for place, bit in ((8, 1), (10, 1), (10, 8), (10, 12), (10, 14)):  # encryption, and other compressions
        damaged = bytearray(whole)
        damaged[whole.index(b"PK\1\2") + place] ^= bit
        (tmp_path / "a.npz").write_bytes(damaged)
        assert "is damaged" in refused("evaluate", f"--ckpt={tmp_path / 'a.npz'}")
    users_model().save(tmp_path / "a.keras")
    assert "give it as --backbone" in refused("evaluate", f"--ckpt={tmp_path / 'a.keras'}")


def test_a_classifier_is_saved_again_pickled_and_remembers_its_arguments(home, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "write_saved_model", lambda *_: None)
    fitted = Classifier(backbone=home / "backbone.npz").fit(home / "photos")
    fitted.save(tmp_path / "a")
    Classifier.load(tmp_path / "a").save(tmp_path / "b")
    for again in (Classifier.load(tmp_path / "b"), pickle.loads(pickle.dumps(fitted))):
        assert Path(again.backbone) == home / "backbone.npz"
        np.testing.assert_allclose(again.predict_proba(queries()), fitted.predict_proba(queries()), atol=1e-6)


def test_no_call_changes_its_callers_random_state_or_pillows_limit(home, tmp_path, eagerly):
    import keras
    from tensorflow.python.eager import context

    def state():
        return random.getstate(), np.random.get_state()[1].tobytes(), context.global_seed(), Image.MAX_IMAGE_PIXELS

    keras.utils.set_random_seed(123)
    before, stored = state(), ROOT / "tests/stored/meta_sgd_v1.npz"
    Classifier(ckpt=stored).fit(home / "photos").predict(queries())
    metashot.load(stored)
    metashot.embed(home / "backbone.npz", home / "photos", tmp_path / "features")
    metashot.evaluate(
        metashot.train(
            "centroid_mini_1shot", workdir=tmp_path, data_dir=home / "data", settings={"validation_tasks": 2}
        ),
        tasks=2,
    )
    assert state() == before
    assert Image.MAX_IMAGE_PIXELS < 100_000_000
