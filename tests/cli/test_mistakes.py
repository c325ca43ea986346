import subprocess
import sys

import pytest

from tests.helpers import ROOT, start

GLYPHS = ("train", "--config=awgim_glyphs")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("trian",), "Did you mean train?"),
        (("train",), "--config is missing"),
        (("train", "--config=awgim_mini_1shto"), "Did you mean awgim_mini_1shot?"),
        (("train", "awgim_glyphs"), "Unexpected argument 'awgim_glyphs'"),
        ((*GLYPHS, "--step=3"), "Did you mean --steps?"),
        ((*GLYPHS, "--steps=many"), "--steps=many"),
        ((*GLYPHS, "--steps=0"), "steps is 0. Give a value from 1 to"),
        ((*GLYPHS, "--seed=-1"), "seed is -1"),
        ((*GLYPHS, "--set=learnig_rate=1"), "Did you mean learning_rate?"),
        ((*GLYPHS, "--set=inductive"), "Write --set=key=value"),
        ((*GLYPHS, "--set=inductive=maybe"), "Give true or false"),
        ((*GLYPHS, "--set=shot=1.5"), "Give a whole number"),
        ((*GLYPHS, "--set=dropout=nan"), "dropout is nan"),
        ((*GLYPHS, "--set=heads=5"), "does not divide"),
        ((*GLYPHS, "--set=dataset=mini_feature"), "Did you mean mini_features?"),
        ((*GLYPHS, "--set=way=17"), "val split has 16 classes, too few for way=17"),
        (("train", "--config=awgim_mini_1shot", "--data_dir=nowhere"), "nowhere is not a folder"),
        (("train", "--config=aml_folder"), "--data_dir is missing"),
        (("train", "--config=reptile_mini_1shot", "--steps=100001"), "Raise anneal_steps"),
        (("train", "--config=conv4_mini"), "Run: python pretrain_representation.py --config=conv4_mini"),
        (("pretrain", "--config=conv4_mimi"), "Did you mean conv4_mini?"),
        (("train", "--config=raml_mini_1shot"), "pretrain_representation.py --config=resnet50_imagenet900"),
        (("train", "--config=raml_glyphs", "--set=backbone=timm/resnet18"), "is named hf://timm/resnet18"),
        (("train", "--config=raml_glyphs", "--set=image_size=8"), "image_size is 8"),
        (("embed", "--backbone=b", "--out=o"), "--images is missing"),
        (("evaluate",), "--ckpt is missing"),
        (("evaluate", "--ckpt=nowhere"), "nowhere does not exist"),
        (("evaluate", "--ckpt=."), "holds no checkpoint"),
        (("evaluate", f"--ckpt={ROOT}/README.md"), "README.md is damaged, or not a metashot checkpoint"),
        (("evaluate", "--ckpt=.", "--split=validation"), "Did you mean val?"),
        (("evaluate", "--ckpt=.", "--tasks=1"), "--tasks is 1"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(arguments, message, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refused(*arguments)
    assert not list(tmp_path.iterdir())


def test_tensorflow_adds_nothing_to_the_message(tmp_path):
    process = start(ROOT / "evaluate.py", "--ckpt=nowhere", cwd=tmp_path)
    out, err = process.communicate()
    assert (process.returncode, out, len(err.splitlines())) == (1, "", 1)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["train.py", "--help"], "--workdir"),
        (["train.py", "--list"], "awgim_tiered_5shot"),
        (["train.py", "--list", "--config=awgim_mini_5shot"], "batch_size=32"),
        (["pretrain_representation.py", "--list"], "wrn28_mini"),
        (["evaluate.py", "--help"], "--inductive"),
        (["-m", "metashot", "--help"], "prepare"),
    ],
)
def test_help_and_list_need_no_tensorflow(arguments, shown):
    command = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert shown in done.stdout
    assert "metashot.cli" in done.stderr
    assert "tensorflow" not in done.stderr
