"""How many tasks of each paper's preset a GPU takes at once, and the memory that is planned for them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from absl import app, flags

from benchmarks import gpu_plans
from metashot.execution.gpu_memory import GIB, peak_bytes
from metashot.models.ops.products import precision
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS
from metashot.utils import environment
from metashot.utils.files import write_json

FREE = flags.DEFINE_float("free", 5.5, "GiB that are free on the card. One of 8 GB leaves about 5.5.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")


def _planned(traced: gpu_plans.Traced) -> dict[str, Any]:
    return {"at_once": traced.at_once, "gib": peak_bytes(traced.graph) / GIB}


def _of_meta_training(preset: str) -> dict[str, Any]:
    job = gpu_plans.meta_training(PRESETS[preset])
    planned = {"training": _planned(gpu_plans.training(job)), "testing": _planned(gpu_plans.testing(job))}
    return {"preset": preset, "batch_size": job.settings.batch_size, **planned}


def _of_pretraining(preset: str) -> dict[str, Any]:
    row: dict[str, Any] = {"preset": preset}
    for name in ("float32", "bfloat16"):
        with precision(name):
            row[name] = _planned(gpu_plans.pretraining(replace(PRETRAINING_PRESETS[preset], precision=name)))
    return row


def main(_: list[str]) -> None:
    measured = []
    with gpu_plans.beside_a_card(FREE.value):
        for presets, plan in ((gpu_plans.META_TRAINING, _of_meta_training), (gpu_plans.PRETRAINING, _of_pretraining)):
            for preset in presets:
                measured.append(plan(preset))
                print(measured[-1], flush=True)
    if JSON.value:
        figures = {"format_version": 1, "measured": measured, "free_gib": FREE.value}
        write_json(Path(JSON.value), figures | environment.describe())


if __name__ == "__main__":
    app.run(main)
