import tomllib

import pytest

import metashot
from metashot.cli.listing import groups, listing
from metashot.presets.catalogue import ALL_PRESETS, PRESETS, PRETRAINING_PRESETS
from tests.helpers import ROOT, own_register
from tools.result_files import seeds

CORE_HOURS = {"minutes": (0, 0.2), "up to an hour": (0, 1), "hours": (1, 16)}


@pytest.mark.parametrize("presets", [PRESETS, PRETRAINING_PRESETS])
def test_the_list_fits_on_two_screens_and_all_gives_every_name_once(presets):
    lines = listing(presets).splitlines()
    assert len(lines) <= 48
    assert max(map(len, lines)) <= 120
    names = [line.split()[0] for line in listing(presets, everything=True).splitlines()[1:] if line.startswith("  ")]
    assert sorted(names) == sorted(presets)


def test_a_word_keeps_the_names_that_contain_it(capsys, refused):
    assert metashot.main(["train", "--list", "glyphs"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:] if line.startswith("  ")]
    assert sorted(names) == ["aml_glyphs", "awgim_glyphs", "raml_glyphs"]
    assert "No preset's name contains 'glyfs'" in refused("train", "--list", "glyfs")
    assert "Unexpected argument 'aml_glyphs'" in refused("train", "aml_glyphs")


def test_a_registered_preset_is_listed():
    with own_register():
        metashot.register(type("Mine", (metashot.GradientLearner,), {"name": "mine"}), awgim_no_such_1shot={})
        assert "Yours\n  awgim_no_such_1shot " in listing(PRESETS)


def test_each_line_has_presets_and_a_time_that_their_result_files_bear_out():
    checked = 0
    for group in groups():
        for line in group.lines:
            names = group.names_of(line, ALL_PRESETS)
            assert names, line
            for result in (result for name in names for result in seeds(name)):
                training = result.backbone_training or result.training
                if result.backbone_training or result.steps_trained == ALL_PRESETS[result.preset].steps:
                    least, most = CORE_HOURS[line.time]
                    assert least <= training["core_hours"] <= most, result.preset
                    checked += 1
    assert checked > 30


def test_no_preset_is_more_than_three_levels_deep():
    tables = {}
    for file in ROOT.glob("metashot/presets/*.toml"):
        tables |= tomllib.loads(file.read_text())
    for name, table in tables.items():
        grandparent = tables.get(tables.get(table.get("base"), {}).get("base"), {})
        assert "base" not in grandparent, name
