import csv
import runpy
from pathlib import Path

import pytest

import metashot
from metashot.cli.main import main
from metashot.methods.catalogue import METHODS
from metashot.methods.protonet import ProtoNet
from metashot.presets.catalogue import PRESETS
from tests.classifier.photos import write_photos
from tests.helpers import TINY, as_flags, latest, own_register

pytestmark = pytest.mark.usefixtures("eagerly")
ON_TILES = as_flags(TINY | {"dataset": "tiles", "backbone": "twins", "image_size": 16, "filters": 4})
TASKS = ["--tasks=4", "--way=3", "--query=2"]


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with own_register():
        yield runpy.run_path(str(Path(__file__).with_name("mine.py")))


def succeed(*arguments):
    assert main(list(arguments)) == 0


@pytest.mark.thorough
def test_each_works_in_every_command(capsys, monkeypatch):
    anil = [
        "train",
        "--config=my_anil",
        *ON_TILES,
        "--set=inner_steps=1",
        "--set=test_inner_steps=1",
        "--set=adapts_neck=no",
    ]
    succeed(*anil, "--steps=1", "--workdir=anil")
    succeed("evaluate", "--ckpt=anil", "--inductive", *TASKS)
    succeed("prepare", "--config=my_anil", "--set=dataset=tiles")
    pretraining = {"dataset": "tiles", "architecture": "twins", "filters": 4, "validation_tasks": 2}
    succeed("pretrain", "--config=conv4_glyphs", *as_flags(pretraining), "--steps=1", "--workdir=twins_run")
    succeed("embed", "--backbone=twins_run", "--images=tiles", "--out=features")
    succeed("evaluate", "--ckpt=anil", "--method=nearest_row", "--set=power=2", *TASKS)
    succeed("benchmark", "--methods=nearest_row,anil", "--backbones=twins_run", "--datasets=tiles", "--shots=1", *TASKS)
    with open("runs/benchmark/benchmark.csv", encoding="utf-8-sig") as file:
        scores = {row["method"]: float(row["accuracy"]) for row in csv.DictReader(file)}
    assert (scores.keys(), scores["nearest_row on twins_run"]) == ({"nearest_row on twins_run", "anil"}, 100)
    succeed("evaluate", "--method=nearest_row", "--backbone=twins_run", "--dataset=tiles", *TASKS, "--json=head.json")
    succeed("compare", "head.json", "anil")
    monkeypatch.setattr("metashot.experiments.worker.run_in_subprocess", lambda call, *given: call(*given))
    on_tiles = as_flags(TINY | {"dataset": "tiles", "backbone": "twins_run"})
    succeed("reproduce", "aml_table2", "--only=raml_mini_1", "--steps=1", "--tasks=4", *on_tiles)
    write_photos(Path("photos"))
    write_photos(Path("new"), first=20)
    succeed("predict", "--support=photos", "--ckpt=anil", "--test=new")
    succeed("predict", "--support=photos", "--backbone=anil", "--method=nearest_row", "--test=new")
    assert "Test accuracy: 100%" in capsys.readouterr().out.rpartition("Model:")[2]


def test_layers_with_equal_or_made_up_names_resume_exactly():
    protonet = ["train", "--config=protonet_mini_1shot", *(flag.replace("every=4", "every=1") for flag in ON_TILES)]
    succeed(*protonet, "--steps=1", "--workdir=broken")
    succeed("train", "--workdir=broken", "--steps=2")
    succeed(*protonet, "--steps=2", "--workdir=whole")
    broken, whole = (latest(name).arrays for name in ("broken", "whole"))
    assert {name: array.tobytes() for name, array in broken.items()} == {
        name: array.tobytes() for name, array in whole.items()
    }


def test_a_taken_name_is_refused(mine):
    class Changed(ProtoNet):
        pass

    for taken in ("NearestRow", "MyAnil", "Twins", "Tiles"):
        with pytest.raises(metashot.UserError, match="There is already a"):
            metashot.register(mine[taken])
    with pytest.raises(metashot.UserError, match="already a method named 'protonet'"):
        metashot.register(Changed, mine={})
    assert (METHODS["protonet"], "mine" in PRESETS) == (ProtoNet, False)
