import json
import re
import runpy
import shlex
import sys
from unittest import mock

import pytest

from benchmarks import results_page
from metashot.configs.presets import PRESETS
from metashot.learners.registry import LEARNERS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_new_method_trains_and_learns_as_its_page_has_it(tmp_path, monkeypatch):
    script, commands = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/new_method.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "projected.py").write_text(script)
    train, evaluate = (shlex.split(line)[1:] for line in commands.splitlines())
    for arguments in (train, [*evaluate, "--json=result.json"]):
        monkeypatch.setattr(sys, "argv", arguments)
        with mock.patch.dict(PRESETS), mock.patch.dict(LEARNERS), pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(arguments[0], run_name="__main__")
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["settings"]["width"], result["accuracy"] > 60) == (32, True)


def test_the_results_in_the_manual_are_those_of_the_result_files():
    for path, text in results_page.pages().items():
        assert path.read_text() == text, "run python -m benchmarks.results_page"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_inside_the_project_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], file
