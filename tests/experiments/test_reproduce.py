import csv
import json
import shlex
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from metashot.cli.main import main
from metashot.data.datasets.embeddings import Embeddings
from metashot.evaluation.papers import experiment, experiments
from metashot.experiments import analyses, runner, worker
from metashot.experiments.plan import ReproductionRequest, plan
from metashot.methods.catalogue import METHODS
from tests.helpers import TINY, ToyLearner, as_flags, latest, random_backbone, write_features

SMALL = as_flags({name: TINY[name] for name in ("batch_size", "query", "way", "validation_tasks")})


@pytest.fixture
def reproduce(tmp_path, data_dir, capsys):
    def run(name, *flags, status=0, steps=2):
        capsys.readouterr()
        given = [f"--workdir={tmp_path / 'my runs'}", f"--data_dir={data_dir}", f"--steps={steps}", "--tasks=6"]
        assert main(["reproduce", name, *given, *SMALL, *flags]) == status
        return capsys.readouterr().out

    run.folder = tmp_path / "my runs"
    return run


@pytest.fixture
def trained(monkeypatch, eagerly):
    """The presets that were handed to `train`. `ToyLearner` stands in for all."""
    for method in ("awgim", "leo", "centroid", "logistic"):
        monkeypatch.setitem(METHODS, method, ToyLearner)
    monkeypatch.setattr(
        worker, "run_in_subprocess", lambda function, *arguments, **named: function(*arguments, **named)
    )
    presets, train = [], runner.train
    monkeypatch.setattr(runner, "train", lambda training: presets.append(training.preset) or train(training))
    return presets


@pytest.mark.thorough
def test_a_table_resumes_repeats_no_finished_row_and_says_what_is_missing(reproduce, trained, monkeypatch):
    evaluate = runner.evaluate

    interrupted = []

    def interrupt_the_second(*arguments, **given):
        if len(trained) == 2 and not interrupted:
            interrupted.append(True)
            raise KeyboardInterrupt
        return evaluate(*arguments, **given)

    monkeypatch.setattr(runner, "evaluate", interrupt_the_second)
    first = reproduce("awgim_table3", "--only=leo", status=130)
    assert first.startswith("AWGIM, Table 3: 4 results to make; 4 lack their data. Expect roughly")
    printed = reproduce("awgim_table3", "--only=leo")
    assert trained == [f"leo_{name}shot" for name in ("mini_1", "generator_mini_1", "mini_5", "generator_mini_5")]
    for row in experiments()["awgim_table3"].rows:
        assert printed.count(f"\n{row['label']}  ") == 4
        assert all(figure in printed for figure in row["paper"])
    assert printed.count("(short run)") == 4
    assert "tiered_features is missing" in printed

    stem = reproduce.folder / "tables" / "awgim_table3"
    [result] = json.loads(stem.with_suffix(".json").read_text())["findings"]["leo_mini_1shot"]["results"]
    assert (result["trained_on"], result["checkpoint"]["selection"]) == (["train", "val"], "last")
    rows = list(csv.DictReader(stem.with_suffix(".csv").read_text("utf-8-sig").splitlines()))
    assert (len(rows), rows[0]["marks"]) == (56, "short run")
    assert float(rows[0]["difference"]) == pytest.approx(result["accuracy"] - 61.76, abs=1e-4)
    assert f"| LEO | 61.76 | {result['accuracy']:.2f} ± " in stem.with_suffix(".md").read_text()
    latex = stem.with_suffix(".tex").read_text()
    assert r"$\lambda_3$ = 0 & 62.91 & not run" in latex
    assert "trained with way=3" in latex
    assert "is missing" not in latex


@pytest.mark.thorough
def test_seeds_give_a_spread_and_other_steps_or_data_never_pass_for_a_finished_row(reproduce, trained, data_dir):
    row = ("awgim_table1", "--only=leo_mini_1")
    printed = reproduce(*row, "--seeds=2")
    assert "deviation between seeds" in printed
    assert printed.count("quoted from other work") == 22
    assert "3 steps of 2 tasks" in reproduce(*row, steps=3)
    assert "1 step of 2 tasks" in reproduce(*row, steps=1)
    assert sorted(latest(run).progress.step for run in reproduce.folder.glob("leo*")) == [1, 2, 3]
    write_features(data_dir, seed=1)
    before = reproduce(*row, steps=3)
    assert len(list(reproduce.folder.glob("leo*"))) == 4  # the runs on the earlier data are kept
    assert reproduce(*row, steps=3).partition("\n")[2] == before.partition("\n")[2]


def test_printed_commands_do_all_the_work_and_gathering_it_reads_the_data_once(reproduce, trained):
    row = ("awgim_table1", "--only=leo")
    lines = reproduce(*row, "--print_commands").splitlines()
    assert (len(lines), trained) == (2, [])
    for command in " && ".join(lines).split(" && "):
        assert main(shlex.split(command)[1:]) == 0
    assert not reproduce(*row, "--print_commands").strip()
    with mock.patch.object(Embeddings, "read", autospec=True, side_effect=Embeddings.read) as read:
        assert (reproduce(*row).count("(short run)"), trained) == (2, [])
    assert read.call_count == 1


def test_raml_rows_share_a_job_with_their_pretraining_unless_given_a_backbone(reproduce):
    def jobs(*flags):
        lines = reproduce("aml_table6", "--only=raml", "--print_commands", *flags).splitlines()
        return [(line.count("metashot pretrain"), line.count("metashot train")) for line in lines]

    assert jobs() == [(1, 4), (1, 2)]
    assert sorted(jobs("--set=backbone=hf://timm/resnet50.a1_in1k")) == [(0, 1)] * 4 + [(1, 2)]
    assert "imagenet900 is missing" in reproduce("aml_table6", "--only=raml", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one table or figure"),
        (["awgim_tabel3"], "Did you mean awgim_table3?"),
        (["awgim_table3", "--set=filter=3"], "no row of awgim_table3 has a setting 'filter'"),
        (["awgim_table3", "--set=seed=3"], "use --seeds=N"),
        (["awgim_table3", "--only=maml"], "no preset of awgim_table3 contains 'maml'"),
        (["awgim_table3", "--steps=0"], "--steps is 0"),
    ],
)
def test_mistakes_are_named(refused, arguments, message):
    assert message in refused("reproduce", *arguments)


def test_d1_and_d2_are_the_spreads_within_and_between_classes():
    assert analyses.spreads(np.array([[[-3, 1], [-3, -1]], [[3, 1], [3, -1]]])) == (1, 3)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["awgim_figure2", "awgim_figure3", "aml_figure6"])
def test_each_figure_is_drawn(name, reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(analyses, "TSNE_TASKS", 10)
    monkeypatch.setattr(
        worker, "run_in_subprocess", lambda function, *arguments, **named: function(*arguments, **named)
    )
    random_backbone().save(tmp_path / "backbone.npz")
    images = {"dataset": "glyphs", "image_size": 16, "filters": 4, "backbone": tmp_path}
    reproduce(name, *as_flags(images if name.startswith("aml") else {"hidden": 8}))
    with Image.open(reproduce.folder / "tables" / f"{name}.png") as picture:
        assert np.ptp(np.asarray(picture.convert("RGB")), -1).max() > 100  # it has coloured marks


@pytest.mark.thorough
def test_inference_is_timed_with_no_training(reproduce, monkeypatch):
    monkeypatch.setattr(analyses, "TIMED_BATCHES", 3)
    assert reproduce("awgim_table4", "--set=hidden=8").count("(other hardware)") == 4
    assert [path.name for path in reproduce.folder.iterdir()] == ["tables"]


@pytest.mark.thorough
def test_each_run_has_a_process_of_its_own_and_the_forecast_times_a_few_steps(reproduce, monkeypatch):
    monkeypatch.setitem(METHODS, "leo", lambda *_: pytest.fail("built in this process"))
    printed = reproduce("awgim_table3", "--only=leo_generator_mini_1", steps=30)
    assert "Expect roughly a minute" in printed
    assert "30 steps of 2 tasks" in printed


def test_omniglots_tables_draw_their_split_and_a_cpus_budget_has_its_own_presets(reproduce, refused):
    paper, cpu = (reproduce("aml_table3", "--print_commands", f"--budget={budget}") for budget in ("paper", "cpu"))
    assert paper.count("--set=class_split=random") == 8
    assert "_cpu" not in paper
    assert "--config=aml_omniglot_20way_1shot_cpu" in cpu
    assert "has a preset for a CPU" in refused("reproduce", "awgim_table2", "--budget=cpu")


def test_on_a_cpus_budget_the_baselines_stand_on_the_methods_backbone(tmp_path):
    planned = plan(experiment("awgim_table1"), ReproductionRequest(tmp_path, budget="cpu"))
    backbones = {cell.label: jobs[0].training.settings.backbone for cell, jobs in planned}
    assert backbones == dict.fromkeys(
        ["LEO", "AWGIM", "Nearest centroid", "Logistic regression"], "trained://resnet_imagenet900"
    )


def test_a_short_run_may_anneal_over_its_own_steps(reproduce):
    lines = reproduce("awgim_table1", "--only=awgim", "--set=anneal_steps=20", "--print_commands", steps=20)
    assert lines.count("--steps=20 ") == lines.count("--set=anneal_steps=20 ") == 2
