"""Named settings. Each states only its differences."""

from dataclasses import replace

from metashot.configs.settings import AwgimSettings, Settings
from metashot.errors import UserError, did_you_mean

_awgim_1shot = AwgimSettings()
_awgim_5shot = AwgimSettings(shot=5, batch_size=32, learning_rate=1e-3, tasks_per_group=1)

PRESETS: dict[str, Settings] = {
    "awgim_mini_1shot": _awgim_1shot,
    "awgim_mini_5shot": _awgim_5shot,
    "awgim_tiered_1shot": replace(_awgim_1shot, dataset="tiered_features"),
    "awgim_tiered_5shot": replace(_awgim_5shot, dataset="tiered_features"),
    "awgim_glyphs": AwgimSettings(
        dataset="glyphs_features",
        hidden=64,
        steps=1_000,
        batch_size=16,
        learning_rate=2e-3,
        decay_every=800,
        validate_every=100,
        validation_tasks=600,
    ),
}


def preset(name: str) -> Settings:
    if name not in PRESETS:
        raise UserError(f"--config: there is no preset {name!r}.{did_you_mean(name, PRESETS)} --list shows them all.")
    return PRESETS[name]
