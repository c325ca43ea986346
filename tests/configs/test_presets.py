from dataclasses import asdict
from pathlib import Path

import pytest

from metashot.configs.overrides import default_workdir, override
from metashot.configs.presets import PRESETS
from metashot.learners.registry import build_learner


def learned_settings(name):
    settings = PRESETS[name]
    return {key: value for key, value in asdict(settings).items() if key not in settings.bookkeeping}


@pytest.mark.parametrize("dataset", ["mini", "tiered"])
@pytest.mark.parametrize(("shot", "batch_size", "rate"), [(1, 64, 2e-4), (5, 32, 1e-3)])
def test_awgim_presets_are_the_papers(dataset, shot, batch_size, rate):
    name = f"awgim_{dataset}_{shot}shot"
    assert learned_settings(name) == {
        **{"dataset": f"{dataset}_features", "way": 5, "shot": shot, "query": 15, "normalize": True},
        **{"train_on_val": False, "inductive": False, "seed": 0, "steps": 50_000, "batch_size": batch_size},
        **{"learning_rate": rate, "decay_every": 15_000, "decay_factor": 0.2, "weight_decay": 1e-6},
        **{"clip_value": 0.1, "clip_norm": 0.1, "hidden": 128, "heads": 4, "dropout": 0.3},
        **{"lambda1": 1, "lambda2": 0.001, "lambda3": 0.001},
    }
    assert (
        sum(variable.numpy().size for variable in build_learner(PRESETS[name], (640,)).trainable_variables) == 1345024
    )


def test_text_becomes_the_settings_type():
    changed = override(PRESETS["awgim_glyphs"], {"steps": "5e4", "inductive": "True", "lambda1": "0", "shot": 2})
    assert repr([changed.steps, changed.inductive, changed.lambda1, changed.shot]) == "[50000, True, 0.0, 2]"


def test_a_sweeps_runs_get_their_own_folders_however_they_are_spelt():
    def workdir(**changes):
        return default_workdir("awgim_glyphs", override(PRESETS["awgim_glyphs"], changes), list(changes))

    assert workdir() == workdir(steps=5) == Path("runs/awgim_glyphs")
    assert workdir(seed=1, dropout="1e-1") == workdir(dropout=0.1, seed="1")
    assert workdir(seed=1, dropout=0.1) == Path("runs/awgim_glyphs-dropout=0.1-seed=1")
