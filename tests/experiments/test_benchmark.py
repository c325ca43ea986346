import csv
import json
import shlex
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import metashot
from metashot.cli.main import main
from metashot.data.caveats import Caveat, Kind
from metashot.evaluation.result import Result
from metashot.experiments import runner
from metashot.experiments.leaderboard import Leaderboard
from metashot.methods.catalogue import METHODS
from tests.helpers import ToyLearner, write_features


@pytest.fixture
def benchmark(tmp_path, data_dir, capsys, monkeypatch, eagerly):
    monkeypatch.setitem(METHODS, "awgim", ToyLearner)
    given = ["--datasets=mini_features", f"--data_dir={data_dir}", f"--workdir={tmp_path / 'my table'}", "--tasks=8"]

    def run(methods, *flags):
        capsys.readouterr()
        assert main(["benchmark", f"--methods={methods}", *given, "--way=3", "--query=4", *flags]) == 0
        return capsys.readouterr().out

    run.stem = tmp_path / "my table/benchmark"
    return run


TRAINING = ["--steps=1", "--set=batch_size=2", "--set=validation_tasks=2"]


def test_heads_presets_and_runs_share_a_table_which_resumes(benchmark, train_toy, monkeypatch, data_dir):
    methods, flags = (
        f"centroid,bd_cspn,pt_map,awgim_mini_1shot,{train_toy(steps=1)}",
        [*TRAINING, "--seeds=2", "--shots=1"],
    )
    printed = benchmark(methods, *flags, "--imbalance=none,2")
    assert printed.index("awgim_mini (short run)") < printed.index("Transductive") < printed.index("bd_cspn")
    assert "Left out, since it failed: pt_map" in printed  # the features are negative
    assert printed.count("1 step of 2 tasks") == 1
    assert len(list(benchmark.stem.parent.glob("runs/*"))) == 2
    cells = json.loads(benchmark.stem.with_suffix(".json").read_text())["cells"]
    assert len({str(result["baseline"]["per_task"]) for cell in cells for result in cell["results"]}) == 2
    rows = list(csv.DictReader(benchmark.stem.with_suffix(".csv").read_text("utf-8-sig").splitlines()))
    assert [row["seeds"] for row in rows] == list("1121") * 2
    assert "over 2 seeds" in benchmark.stem.with_suffix(".md").read_text()
    assert r"\textbf{" in benchmark.stem.with_suffix(".tex").read_text()
    with Image.open(benchmark.stem.with_suffix(".png")) as picture:
        assert np.ptp(np.asarray(picture.convert("RGB")), -1).max() > 100

    scored, evaluate = [], runner.evaluate
    monkeypatch.setattr(runner, "evaluate", lambda asked: scored.append(asked.method) or evaluate(asked))
    assert benchmark(methods, *flags, "--imbalance=none,2") == printed
    write_features(data_dir, seed=1)
    benchmark("centroid", "--shots=1")
    assert scored == ["pt_map", "pt_map", "centroid"]


def test_printed_commands_do_all_the_work(benchmark):
    asked = ("ridge,awgim_mini_1shot", *TRAINING, "--shots=5", "--set=penalty=1")
    lines = benchmark(*asked, "--print_commands").splitlines()
    assert "--config=awgim_mini_5shot" in lines[1]
    for command in " && ".join(lines).split(" && "):
        assert main(shlex.split(command)[1:]) == 0
    assert not benchmark(*asked, "--print_commands").strip()


def test_bold_is_for_all_that_a_paired_test_cannot_tell_from_the_best(data_dir, eagerly):
    result = metashot.evaluate(method="centroid", dataset="mini_features", data_dir=data_dir, tasks=2)
    hardness, noise = np.random.default_rng(0).normal(60, 20, 100), np.resize([3.0, -3.0], 100)

    def seeds(*tasks, **changes):
        return [
            Result.from_json(result | {"per_task": scores.tolist(), "accuracy": float(scores.mean())} | changes)
            for scores in tasks
        ]

    rows = {
        "best": seeds(hardness),
        "within noise": seeds(hardness - 0.3 + noise),
        "always a little worse": seeds(hardness - 1 + noise / 10),
        "within its seeds": seeds(hardness + 1, hardness - 5),
        "alone of its kind": seeds(hardness - 9, transductive=True),
        "alone on its input": seeds(hardness + 9, data=result["data"] | {"origin": "other features"}),
    }
    cells = Leaderboard({(name, "column"): results for name, results in rows.items()}).cells()
    assert [cell["best"] for cell in cells] == [True, True, False, True, False, False]


def test_a_note_names_its_rows_by_their_backbones_or_their_methods(data_dir, eagerly):
    result = Result.from_json(metashot.evaluate(method="centroid", dataset="mini_features", data_dir=data_dir, tasks=2))
    cells = {}
    for head, on in product(("tim", "ridge"), "abc"):
        applies = {"small": on != "c", "slow": head == "tim", "odd": (head, on) == ("tim", "a")}
        caveats = [Caveat(Kind.RESCALED, text) for text in applies if applies[text]]
        data = result.data | {"backbone": {"name": on}}
        cells[f"{head} on {on}", "column"] = [replace(result, method=head, data=data, caveats=caveats)]
    assert {"The rows on a, b: small.", "The rows of tim: slow.", "tim on a: odd."} <= {
        *Leaderboard(cells).laid_out()[2]
    }


@pytest.mark.usefixtures("eagerly")
def test_a_table_for_a_paper_has_labels_differences_and_footnote_marks(tmp_path, monkeypatch, capsys, refused):
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text('base = "awgim_plus_mini_1shot"\ncentring = 0.1\nsteps = 2\n')
    flags = ["--datasets=glyphs_features", "--shots=1", "--tasks=6", "--query=2", "--seeds=2", "--workdir=table"]
    flags += ["--set=batch_size=1", "--set=validation_tasks=2", "--steps=1"]
    methods = "--methods=Ours=mine.toml,Plus=awgim_plus_mini_1shot,centroid"
    assert "Give one of: Ours, Plus, centroid" in refused("benchmark", methods, *flags, "--reference=Minus")
    assert metashot.main(["benchmark", methods, *flags, "--reference=Plus"]) == 0
    ours, plus, centroid = json.loads(Path("table/benchmark.json").read_bytes())["cells"]
    assert [ours["row"], ours["results"][1]["settings"]["centring"], "difference" in plus] == ["Ours", 0.1, False]
    for cell in (ours, centroid):
        means = [np.mean([result["accuracy"] for result in one["results"]]) for one in (cell, plus)]
        assert cell["difference"] == pytest.approx(means[0] - means[1], abs=1e-3)
        assert f"{cell['difference']:+.2f} ± {cell['difference_ci95']:.2f}" in Path("table/benchmark.md").read_text()
    latex = Path("table/benchmark.tex").read_text()
    assert r"Ours\textsuperscript{a} &" in latex
    assert r"\textsuperscript{a}Short run." in latex
    assert "metashot" not in latex

    capsys.readouterr()
    runs = sorted(map(str, Path("table/runs").iterdir()), reverse=True)
    assert metashot.main(["compare", *runs, "--tasks=6", "--json=compared.json"]) == 0
    (between,) = json.loads(Path("compared.json").read_bytes())["group_differences"]
    assert (between["difference"], between["ci95"]) == pytest.approx((ours["difference"], ours["difference_ci95"]))
    assert capsys.readouterr().out.count(" − ") == 1


@pytest.mark.usefixtures("eagerly")
def test_a_model_in_memory_is_a_row_and_is_scored_again_once_its_weights_change(tmp_path):
    model = metashot.build("awgim_glyphs", settings={"hidden": 8, "heads": 2})
    asked = {"datasets": ["glyphs_features"], "shots": [1], "tasks": 4, "workdir": tmp_path, "reference": "Mean"}
    first, _ = metashot.benchmark({"Mine": model, "Mean": "centroid"}, **asked)
    assert (first["method"], first["marks"], first["difference"] < 0) == ("Mine", ["may leak"], True)
    model.set_weights([-weight for weight in model.get_weights()])
    assert metashot.benchmark({"Mine": model, "Mean": "centroid"}, **asked)[0]["accuracy"] != first["accuracy"]
