import subprocess
import sys

import pytest

import metashot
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
        (("train", "--config=raml_mini_1shot"), "raml needs a backbone"),
        (("train", "--config=raml_glyphs", "--set=backbone=timm/resnet18"), "is named hf://timm/resnet18"),
        (("train", "--config=raml_glyphs", "--set=image_size=8"), "image_size is 8"),
        (("embed", "--backbone=b", "--out=o"), "--images is missing"),
        (("train", "--config=aml_glyphs", "--set=split_seed=3"), "split_seed=3 would have no effect"),
        ((*GLYPHS, "--set=image_size=32"), "image_size=32 would have no effect"),
        ((*GLYPHS, "--set=backbone=conv4"), "glyphs_features holds features"),
        (("train", "--config=aml_glyphs", "--set=freeze_backbone=true"), "starts from random weights"),
        (("train", "--config=awgim_plus_mini_1shot", "--set=dataset=glyphs", "--set=backbone=conv4"), "cannot train"),
        (
            ("train", "--config=protonet_mini_1shot", "--set=image_size=518", "--set=filters=1024", "--set=way=999"),
            "GB of memory",
        ),
        (("evaluate", "--method=simplshot", "--dataset=glyphs"), "Did you mean simpleshot?"),
        (("evaluate", "--method=ridge", "--dataset=glyphs", "--set=lambda=1"), "This head has: penalty, normalize"),
        (("evaluate", "--method=tim", "--dataset=glyphs_features", "--inductive"), "no inductive mode"),
        (("evaluate", "--ckpt=trained://nothing"), "there is no trained://nothing"),
        (("benchmark", "--methods=centriod", "--datasets=glyphs"), "Did you mean centroid?"),
        (("evaluate",), "--ckpt is missing"),
        (("evaluate", "--ckpt=nowhere"), "nowhere does not exist"),
        (("evaluate", "--ckpt=."), "holds no checkpoint"),
        (("evaluate", f"--ckpt={ROOT}/README.md"), "README.md is no checkpoint"),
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
    assert (process.returncode, out, err.splitlines()[:-1]) == (1, "", ["Loading TensorFlow…"])


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["train.py", "--help"], "--workdir"),
        (["train.py", "--list", "--all"], "awgim_tiered_5shot"),
        (["train.py", "--list", "--config=awgim_mini_5shot"], "batch_size=32"),
        (["train.py", "--list", "--config=reptile_mini_1shot", "--steps=7", "--set=anneal_steps=9"], "\nsteps=7"),
        (["pretrain_representation.py", "--list", "wrn"], "wrn28_mini"),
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


def test_a_caller_in_python_reads_of_arguments_and_not_of_flags():
    with pytest.raises(metashot.UserError, match=r"^`data_dir` is missing"):
        metashot.prepare("aml_folder")


def test_a_message_names_an_argument_in_python_and_leaves_a_users_own_text_alone(tmp_path):
    with pytest.raises(metashot.UserError) as raised:
        metashot.evaluate(tmp_path / "my run --seed=1")
    assert str(raised.value).startswith(f"`ckpt`: {tmp_path}/my run --seed=1 does not exist")
