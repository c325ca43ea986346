"""Work from PyTorch, taken in: its ONNX export of a backbone, its method on our tasks, and a large features file.

Needs `pip install torch torchvision timm easyfsl onnxscript`, and the stand-in miniImageNet features. Linux only.
"""

import csv
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from absl import app, flags
from easyfsl.methods import PrototypicalNetworks
from safetensors.numpy import save_file

import metashot
from benchmarks.processes import peak_gigabytes
from benchmarks.rows import Row, record
from metashot.data.pixels.decoding import Picture, decode
from metashot.data.walking import files_under
from metashot.inputs.backbones import open_backbone
from metashot.inputs.reading import read_inputs
from metashot.inputs.resolving import resolve_data
from metashot.presets.settings import RunSettings
from metashot.utils.files import is_named_as_image

IMAGES = flags.DEFINE_string("images", None, "A folder of image files; the first 16 are used.", required=True)
DATA_DIR = flags.DEFINE_string("data_dir", None, "The data root, with mini_features.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_RESNET, _LARGE = "timm/resnet18.a1_in1k", (1_000_000, 640)


def onnx_export(folder: Path) -> Row:
    """Compares an ONNX export with our own backbone, on the same pixels."""
    model, ours = (
        timm.create_model(f"hf_hub:{_RESNET}", pretrained=True, num_classes=0),
        open_backbone(f"hf://{_RESNET}"),
    )
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), folder / "net.onnx")
    files = islice((file for file in files_under(Path(IMAGES.value)) if is_named_as_image(file.name)), 16)
    pixels = np.array([decode(Picture(file.name, Path(file.path)), ours.pixels) for file in files])
    features = [torch.tensor(one(pixels)).double() for one in (ours, open_backbone(f"{folder}/net.onnx@imagenet"))]
    return {"check": "onnx", "backbone": _RESNET, "lowest_cosine": float(torch.cosine_similarity(*features).min())}


def episodes_file(folder: Path) -> Row:
    test = read_inputs(resolve_data(RunSettings(dataset="mini_features"), DATA_DIR.value)).files.split("test")
    features = test.take(test.order).astype(np.float16)
    np.savez(folder / "half.npz", features=features, labels=test.labels)
    drawn = metashot.evaluate(method="simpleshot", dataset=folder / "half.npz", shot=5, save_episodes=folder / "t.json")
    of_file: dict[str, Any] = {"method": "simpleshot", "dataset": folder / "half.npz", "episodes": folder / "t.json"}
    listed = metashot.evaluate(**of_file)
    metashot.evaluate(**of_file, settings={"transform": "UN"}, predictions=folder / "ours.csv")
    with (folder / "ours.csv").open(encoding="utf-8-sig") as file:
        ours = [row["predicted"] for row in csv.DictReader(file)]

    theirs, rows, classifier = [], torch.tensor(features).float(), PrototypicalNetworks()
    for task in json.loads((folder / "t.json").read_text())["tasks"]:
        support, query = (torch.tensor(list(task[half].values())) for half in ("support", "query"))
        classifier.process_support_set(rows[support.flatten()], torch.arange(5).repeat_interleave(5))
        theirs += [list(task["support"])[label] for label in classifier(rows[query.flatten()]).argmax(1)]
    return {
        "check": "episodes",
        "accuracy": drawn["accuracy"],
        "tasks": drawn["tasks"],
        "tasks_with_another_score": int(np.not_equal(drawn["per_task"], listed["per_task"]).sum()),
        "queries": len(ours),
        "queries_with_another_label": int(np.not_equal(ours, theirs).sum()),
    }


def large_files(folder: Path) -> Iterator[Row]:
    features, labels = np.random.default_rng(0).random(_LARGE, np.float32), np.arange(_LARGE[0]) % 1000
    for dtype, suffix in (("float32", ".npz"), ("float16", ".npz"), ("float32", ".safetensors")):
        path, stored = folder / f"large{suffix}", features.astype(dtype, copy=False)
        if suffix == ".npz":
            np.savez(path, features=stored, labels=labels)
        else:
            save_file({"features": stored, "labels": labels}, path)
        command = [sys.executable, "-m", "metashot", "evaluate", "--method=simpleshot", f"--dataset={path}"]
        peak, size = peak_gigabytes(command), os.path.getsize(path) / 1e9
        yield {"check": "memory", "file": f"{dtype}, {suffix}", "file_gb": size, "peak_gb": peak}


def _rows(folder: Path) -> Iterator[Row]:
    yield onnx_export(folder)
    yield episodes_file(folder)
    yield from large_files(folder)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(_rows(Path(folder)), JSON.value, torch=str(torch.__version__), large=_LARGE)


if __name__ == "__main__":
    app.run(main)
