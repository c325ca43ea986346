from dataclasses import asdict, replace

import pytest

from metashot.evaluation.papers import compare_with_paper
from metashot.presets.catalogue import PRESETS


def result(settings=None, **changes):
    trained = replace(PRESETS["awgim_mini_1shot"], **{"train_on_val": True, "seed": 3, **(settings or {})})
    protocol = {"split": "test", "way": 5, "shot": 1, "query": 15, "transductive": True, "steps_trained": 50_000}
    return {
        "preset": "awgim_mini_1shot",
        "method": "awgim",
        "data": {},
        "caveats": [],
        "settings": asdict(trained),
        **protocol,
        **changes,
    }


def test_the_papers_own_protocol_is_comparable():
    paper = compare_with_paper(result())
    assert (paper["accuracy"], paper["comparable"]) == (63.12, True)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"caveats": ["stand-in features"]}, "stand-in features"),
        ({"settings": {"train_on_val": False}}, "trained with train_on_val=False, the paper with True"),
        ({"settings": {"lambda1": 0.0}}, "trained with lambda1=0.0, the paper with 1.0"),
        ({"steps_trained": 60_000}, "trained for 60,000 steps, the paper for 50,000"),
        ({"shot": 5}, "tested with shot=5, the paper with 1"),
        ({"split": "val"}, "tested with split=val, the paper with test"),
        ({"transductive": False}, "tested with transductive=False, the paper with True"),
    ],
)
def test_each_difference_is_named(changes, reason):
    paper = compare_with_paper(result(**changes))
    assert (paper["comparable"], paper["reasons"]) == (False, [reason])


@pytest.mark.parametrize(("class_split", "comparable"), [("random", True), ("standard", False)])
def test_omniglot_is_the_papers_on_a_random_split(class_split, comparable):
    name = "aml_omniglot_5way_1shot"
    settings = asdict(replace(PRESETS[name], class_split=class_split, split_seed=4))
    paper = compare_with_paper(
        result() | {"preset": name, "method": PRESETS[name].method, "settings": settings, "steps_trained": 40_000}
    )
    assert (paper["accuracy"], paper["comparable"]) == (99.65, comparable)


def test_a_preset_for_a_cpu_lists_how_it_differs():
    name = "aml_omniglot_20way_1shot_cpu"
    paper = compare_with_paper(
        result(way=20, steps_trained=8_000)
        | {"preset": name, "method": PRESETS[name].method, "settings": asdict(PRESETS[name])}
    )
    assert paper["accuracy"] == 98.48
    assert {"trained with train_query=3, the paper with 0", "trained with dropout=0.0, the paper with 0.2"} < {
        *paper["reasons"]
    }


@pytest.mark.parametrize(
    ("name", "backbone", "size", "comparable"),
    [
        ("raml_mini_1shot", "resnet50_imagenet900", 84, True),
        ("raml_mini_1shot", "resnet50_imagenet900", 32, False),
        ("raml_mini_1shot", "conv4_mini", 84, False),
        ("raml_places2_mini_1shot", "resnet50_imagenet900", 84, False),
    ],
)
def test_raml_is_comparable_only_on_the_papers_backbone(name, backbone, size, comparable):
    ours = {
        "preset": name,
        "method": PRESETS[name].method,
        "settings": asdict(replace(PRESETS[name], backbone="runs/any")),
        "transductive": False,
    }
    data = {"backbone": {"name": backbone, "image_size": size}}
    assert compare_with_paper(result(data=data) | ours)["comparable"] == comparable
