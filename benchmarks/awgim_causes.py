"""Why AWGIM loses to the nearest centroid on the features in $METASHOT_DATA: one change at a time, on validation."""

import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import metashot
from metashot.data.features import file_name
from metashot.evaluation.result import Result
from metashot.evaluation.seeds import paired_difference
from metashot.inputs.loading import load_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.catalogue import PRESETS
from metashot.utils import environment
from metashot.utils.files import write_json

JSON = flags.DEFINE_string("json", None, "Write the figures here.")
PRESET, STEPS, TASKS, FEW_CLASSES = "awgim_mini_1shot", 600, 2_000, 20
SHORT = {"batch_size": 16, "train_query": 3, "learning_rate": 1e-3, "anneal_steps": STEPS, "validate_every": 100}
SETTINGS: dict[str, dict[str, Any]] = {
    "no change": {},
    "features not normalised": {"normalize": False},
    "no dropout": {"dropout": 0.0},
    "1,000 times the decay": {"weight_decay": 1e-3},
}
Splits = Mapping[str, np.ndarray]  # [classes, rows, width]


def _written(splits: Splits, folder: Path) -> Path:
    folder.mkdir()
    unused = np.random.default_rng(0).random((5, 20, splits["val"].shape[-1]))  # a folder must have a test split
    for split, rows in {**splits, "test": unused}.items():
        (folder / file_name(split)).write_bytes(pickle.dumps(rows.astype(np.float32)))
    return folder


def _centroid(data: Path) -> dict[str, Any]:
    return metashot.evaluate(method="centroid", dataset="mini_features", data_dir=data, split="val", tasks=TASKS)


def _beside(result: Mapping[str, Any], centroid: Mapping[str, Any]) -> dict[str, float]:
    gain, ci95 = paired_difference([Result.from_json(result)], [Result.from_json(centroid)])
    return {"accuracy": result["accuracy"], "over_centroid": gain, "over_centroid_ci95": ci95}


def _awgim(data: Path, workdir: Path, changes: Mapping[str, Any], centroid: Mapping[str, Any]) -> dict[str, Any]:
    run = metashot.train(PRESET, workdir=workdir, data_dir=data, steps=STEPS, settings={**SHORT, **changes})
    result = metashot.evaluate(run, split="val", tasks=TASKS)
    trained_on = metashot.evaluate(run, split="train", tasks=TASKS)
    shuffled = metashot.evaluate(run, split="val", tasks=TASKS // 10, shuffle="between_classes")
    return _beside(result, centroid) | {
        "on_training_classes": trained_on["accuracy"],
        "centroid_on_training_classes": trained_on["baseline"]["accuracy"],
        "lost_by_shuffling": float(np.mean(result["per_task"][: TASKS // 10])) - shuffled["accuracy"],
        "validations": result["training"]["validations"],
    }


def _in_the_span_of_the_class_means(splits: Splits) -> Splits:
    means = splits["train"].mean(1)
    basis = np.linalg.svd(means - means.mean(0), full_matrices=False)[2][: len(means) - 1]
    return {split: rows @ basis.T for split, rows in splits.items()}


def main(_: list[str]) -> None:
    dataset = load_inputs(PRESETS[PRESET], resolve_data(PRESETS[PRESET])).dataset
    train, val, test = (np.stack(list(dataset.split(name).rows_by_class())) for name in ("train", "val", "test"))
    mean, as_given = train.mean((0, 1)), {"train": train, "val": val}
    features = {
        "centred features": {"train": train - mean, "val": val - mean},
        f"{FEW_CLASSES} classes that the extractor saw": {"train": train[::3][:FEW_CLASSES], "val": val},
        # This run trains on the test classes, so like the others it is scored on validation alone.
        f"{FEW_CLASSES} classes that it did not see": {"train": test[:FEW_CLASSES], "val": val},
    }
    variants = {name: (as_given, changes) for name, changes in SETTINGS.items()}
    variants |= {name: (splits, {}) for name, splits in features.items()}
    measured = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        centroid = _centroid(_written(as_given, folder / "given"))
        in_span = _beside(_centroid(_written(_in_the_span_of_the_class_means(as_given), folder / "span")), centroid)
        print(f"The centroid: {centroid['accuracy']:.2f}. In the span of the training classes' means: {in_span}")
        for number, (name, (splits, changes)) in enumerate(variants.items()):
            data = _written(splits, folder / f"data{number}")
            measured.append({"change": name, **_awgim(data, folder / f"run{number}", changes, centroid)})
            print({key: value for key, value in measured[-1].items() if key != "validations"}, flush=True)
    if JSON.value:
        content = {"format_version": 1, "measured": measured, "centroid": centroid["accuracy"], "in_span": in_span}
        content |= {"features": dataset.origin, "steps": STEPS, "settings": SHORT, "tasks": TASKS}
        write_json(Path(JSON.value), content | environment.describe())


if __name__ == "__main__":
    app.run(main)
