"""The two commands, from an installed wheel, beside a user's own `data.py` and `models.py`."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.helpers import ROOT

pytestmark = pytest.mark.xdist_group("installed")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")

    def run(*command, **kwargs):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **kwargs)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def ignored(directory, names):
        made = ("runs", "build") if directory == str(ROOT) else ()
        return shutil.ignore_patterns(".*", "*.egg-info", *made)(directory, names)

    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=ignored)
    for name in ("models", "data"):  # as a zip of the repository, or a clone on Windows, has the links
        (folder / "source/metashot" / name).unlink()
        (folder / "source/metashot" / name).write_text(f"../{name}")
    assert "awgim_glyphs" in run(sys.executable, "source/train.py", "--list", "glyphs")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", "source")
    shutil.rmtree(folder / "source")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target=site", *folder.glob("dist/*.whl"))
    for name in ("data.py", "models.py"):
        (folder / name).write_text("raise SystemExit('the module of the user was imported')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(folder / "site")])}
    for name, flags in {
        "train": ["--config=awgim_glyphs", "--steps=120", "--batch_size=8"],
        "evaluate": ["--ckpt=runs/awgim_glyphs", "--tasks=200", "--json=out/result.json"],
    }.items():
        (folder / f"{name}.log").write_text(run(folder / "site/bin/metashot", name, *flags, env=environment))
    return folder


def test_the_wheel_claims_one_name_and_has_its_data_files(project):
    assert {path.name.split("-")[0] for path in (project / "site").iterdir()} == {"metashot", "bin"}
    for folder in ("metashot", "models", "data"):
        place = project / "site/metashot" / folder.removeprefix("metashot")
        for path in (ROOT / folder).rglob("*.*"):
            assert "__pycache__" in path.parts or (place / path.relative_to(ROOT / folder)).exists()


def test_it_learns_and_the_result_file_states_its_protocol(project):
    result = json.loads((project / "out/result.json").read_text())
    assert result["accuracy"] > 60
    expected = {
        **{"format_version": 2, "preset": "awgim_glyphs", "tasks": 200, "way": 5, "shot": 1, "query": 15},
        **{"split": "test", "seed": 0, "transductive": True, "steps_trained": 120, "trained_on": ["train"]},
        **{"short_run": True, "paper": None},
    }
    assert {key: result[key] for key in expected} == expected
    assert result["data"]["splits"]["test"]["classes"] == 20
    assert {"hardware", "commit", "settings", "checkpoint"} <= result.keys()
    assert str(project) not in json.dumps(result)
    baseline, ours = result["baseline"], np.array(result["per_task"])
    for scores, stated in (
        (ours, (result["accuracy"], result["ci95"])),
        (ours - baseline["per_task"], (baseline["difference"], baseline["difference_ci95"])),
    ):
        assert stated == pytest.approx((scores.mean(), 1.96 * scores.std(ddof=1) / np.sqrt(200)), abs=1e-3)


def test_what_the_user_reads(project):
    training, evaluation = ((project / f"{name}.log").read_text() for name in ("train", "evaluate"))
    assert "steps/s, 00:00 left" in training
    assert "%|" not in training
    for part in ("nearest centroid", "paired difference", "not a benchmark", "short run: 120 steps of 8 tasks"):
        assert part in evaluation


def test_tensorboard(project):
    events = EventAccumulator(str(project / "runs/awgim_glyphs/tensorboard"))
    events.Reload()
    assert set(events.PluginTagToContent("scalars")) == {
        *("loss/total", "loss/query_ce", "loss/support_ce", "loss/support_reconstruction", "loss/query_reconstruction"),
        *("accuracy/query", "accuracy/support", "accuracy/validation", "speed/tasks_per_second"),
        *("loss/validation", "accuracy/baseline"),
        *("optimizer/learning_rate", "optimizer/gradient_norm"),
    }
    assert [event.step for event in events.Tensors("accuracy/validation")] == [100, 120]
    assert b'"batch_size": 8' in events.Tensors("settings")[0].tensor_proto.string_val[0]
    assert b"learning_rate" in b"".join(events.PluginTagToContent("hparams").values())
