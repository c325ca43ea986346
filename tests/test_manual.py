import json
import re
import runpy
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

from metashot import evaluate, main
from tests.helpers import ROOT, own_register
from tools import reference_page, results_page

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```\w*\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def result_of_script(script, commands, monkeypatch):
    Path("mine.py").write_text(script)
    for arguments in (*commands[:-1], [*commands[-1], "--json=result.json"]):
        monkeypatch.setattr(sys, "argv", ["mine.py", *arguments])
        with own_register(), pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path("mine.py", run_name="__main__")
    return json.loads(Path("result.json").read_text())


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("elsewhere")
def test_the_new_method_trains_and_learns_as_its_page_has_it(monkeypatch):
    script, commands = blocks("new_method.md")
    result = result_of_script(script, [shlex.split(line)[2:] for line in commands.splitlines()], monkeypatch)
    assert result["settings"]["width"] == 32
    assert result["accuracy"] > 60


@pytest.mark.usefixtures("elsewhere")
@pytest.mark.thorough
def test_a_change_of_awgim_reaches_a_table_and_fits_as_its_page_has_it(monkeypatch):
    script, command, fitting, looping = blocks("research.md")
    Path("cosine.py").write_text(script)
    shorter = ["--steps=2", "--tasks=20", "--set=validation_tasks=4"]
    subprocess.run([sys.executable, *shlex.split(command)[1:], *shorter], check=True)
    ours, theirs = json.loads(Path("runs/benchmark/benchmark.json").read_text())["cells"]
    means = [statistics.mean(result["accuracy"] for result in cell["results"]) for cell in (ours, theirs)]
    assert (ours["row"], len(ours["results"])) == ("Ours", 3)
    assert ours["difference"] == pytest.approx(means[0] - means[1], abs=1e-3)
    assert ours["difference"] != 0
    assert "Ours" in Path("runs/benchmark/benchmark.tex").read_text()
    monkeypatch.syspath_prepend(Path.cwd())
    with own_register():
        exec(fitting + looping, names := {})
    assert names["result"]["accuracy"] > 30
    assert int(names["optimizer"].iterations) == 5


@pytest.mark.usefixtures("elsewhere", "eagerly")
def test_ones_own_features_are_scored_trained_on_and_swept_as_their_page_has_it(capsys):
    saving, scoring, listing, own_tasks, reporting, settings, training, sweeping = blocks("own_work.md")
    exec(saving, names := {})
    Path("mine.toml").write_text(settings)
    for line in (scoring + listing + reporting + training + sweeping).splitlines():
        fewer = [] if line.split()[1] in ("inspect", "train") or "--episodes" in line else ["--tasks=20"]
        assert main([*shlex.split(line)[1:], *fewer]) == 0, line
    assert "train: 10 classes of 20 rows" in capsys.readouterr().out
    exec(own_tasks, names)
    assert evaluate(method="centroid", dataset="features.npz", episodes="mine.json")["way"] == 3
    for name in ("sweep", "ridge"):
        assert json.loads(Path("runs", name, "sweep.json").read_text())["test"]["accuracy"] > 50


@pytest.mark.usefixtures("elsewhere")
@pytest.mark.thorough
def test_the_notebook_runs_and_its_network_beats_raw_pixels(monkeypatch):
    matplotlib.use("agg")
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    cells, names = json.loads((ROOT / "docs/tour.ipynb").read_text())["cells"], {"__name__": "__main__"}
    with own_register():
        exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert names["trained"]["accuracy"] > names["pixels"]["accuracy"]


def test_the_reference_is_that_of_the_docstrings():
    assert reference_page.PAGE.read_text() == reference_page.page(), "run python -m tools.reference_page"


def test_the_results_in_the_manual_are_those_of_the_result_files():
    for path, text in results_page.pages().items():
        assert path.read_text() == text, "run python -m tools.results_page"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_inside_the_project_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], file


def test_the_page_of_results_stays_short():
    assert len((ROOT / "docs/results.md").read_text().split()) <= 2000
