"""The models that ship in the package."""

import pytest

import metashot
from metashot.data.benchmarks import standard_classes
from metashot.training.run_folder import SHIPPED_FOLDER, open_trained, shipped_names


@pytest.mark.parametrize("name", shipped_names())
def test_no_test_class_was_in_its_training_nor_in_that_of_a_run_that_it_started_from(name):
    trained = open_trained(f"trained://{name}")
    run = trained.checkpoint.run
    tested = run.classes("test") or standard_classes("miniImageNet", "test")
    assert len(tested) in (20, 423)
    assert set(tested).isdisjoint([*run.classes("train"), *run.classes("val")])
    assert bool(trained.progress.started_from) == bool(getattr(run.settings, "start_from", ""))
    for earlier in trained.progress.started_from:
        assert earlier["fingerprints"] == {split: stated["fingerprint"] for split, stated in run.data["splits"].items()}


def test_they_hold_only_weights_and_are_small():
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.iterdir()) < 15e6
    for name in shipped_names():
        checkpoint = open_trained(f"trained://{name}").checkpoint
        assert (checkpoint.run.data_dir, len(checkpoint.group("weights"))) == ("", len(checkpoint.arrays))


@pytest.mark.usefixtures("eagerly")
def test_a_model_of_omniglot_tells_glyphs_apart_which_it_has_never_seen():
    result = metashot.evaluate("trained://aml_omniglot_5way_1shot", dataset="glyphs", tasks=6, query=5)
    assert (result["accuracy"] > 70, result["checkpoint"]["selection"]) == (True, "best on validation")
