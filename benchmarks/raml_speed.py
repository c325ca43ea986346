"""Pre-training, embedding and RAML's meta-step, beside PyTorch at its better memory format. Needs `pip install torch`.

Our training times include the input pipeline; PyTorch is handed a ready batch.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from absl import app, flags

from benchmarks import raml_torch
from benchmarks.aml_torch import as_tasks
from benchmarks.shares import shares
from benchmarks.timing import Work, median_seconds
from metashot.data.labelled import Dataset, LabelledSet
from metashot.inputs.backbones import open_backbone
from metashot.models.ops.products import precision
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS
from metashot.presets.method_settings import RamlSettings
from metashot.training.meta_training import MetaTraining
from metashot.training.pretraining import Pretraining
from metashot.utils import environment
from metashot.utils.files import write_json

ROUNDS = flags.DEFINE_integer("rounds", 5, "Timings of each form; the median is reported.")
ONLY = flags.DEFINE_string("only", "", "Measure only the rows whose name contains this.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "Of pre-training, on both sides.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_LAYOUTS = (torch.contiguous_format, torch.channels_last)
_CLASSES = 64
Contest = tuple[Work, list[Work]]  # ours, and PyTorch's forms


def _images(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def _labelled(rows: np.ndarray, split: str) -> LabelledSet:
    classes = tuple(f"{split}{number}" for number in range(_CLASSES))
    return LabelledSet(rows, classes, np.full(_CLASSES, len(rows) // _CLASSES), np.arange(len(rows)), "noise")


def _steps(job: MetaTraining | Pretraining) -> Work:
    batches = iter(job.batches(0))
    return lambda: float(job.take_step(next(batches))["loss/total"])


def pretraining(preset: str, batch_size: int) -> Contest:
    settings = replace(PRETRAINING_PRESETS[preset], batch_size=batch_size, precision=PRECISION.value)
    job = Pretraining(settings, Dataset("noise", {"train": _labelled(_images(20 * _CLASSES, 84), "train")}, "noise"))
    images, step = _images(batch_size, settings.pixels.size), precision(settings.precision)(_steps(job))
    return step, [raml_torch.pretraining_step(settings, images, _CLASSES, layout) for layout in _LAYOUTS]


def embedding(name: str, size: int, count: int, rival: Callable[[], torch.nn.Module]) -> Contest:
    backbone = open_backbone(name).at_size(size)
    images = _images(count, size)
    return lambda: backbone(images), [raml_torch.embedding(rival(), images, layout) for layout in _LAYOUTS]


def meta_step(preset: str) -> Contest:
    settings = PRESETS[preset]
    assert isinstance(settings, RamlSettings)
    rows = np.random.default_rng(0).random((2, 20 * _CLASSES, 2048), np.float32)
    splits = {split: _labelled(part, split) for split, part in zip(("train", "val"), rows, strict=True)}
    job = MetaTraining(settings, Dataset("noise", splits, "noise"))
    variables = {variable.path: variable.numpy() for variable in job.learner.trainable_variables}
    theirs = raml_torch.TorchRaml(settings, variables, channels_last=False)
    support, support_labels, query, query_labels = next(iter(job.batches(0)))[:4]
    scaled = (job.learner.model.scale(support), support_labels, job.learner.model.scale(query), query_labels)
    tasks = as_tasks([part.numpy() for part in scaled])
    return _steps(job), [lambda: theirs.step(tasks)]


CONTESTS: dict[str, tuple[Callable[[], Contest], float]] = {
    "pre-training Conv-4, 64 images": (partial(pretraining, "conv4_mini", 64), 1),
    "pre-training ResNet-50, 16 images": (partial(pretraining, "resnet50_imagenet900", 16), 1.2),
    "pre-training our ResNet-8, 256 images": (partial(pretraining, "resnet_imagenet900", 256), 1.5),
    "embedding by Conv-4, 32 images": (partial(embedding, "trained://conv4_mini", 84, 32, raml_torch.conv4), 1),
    "embedding by our ResNet-8, 32 images": (
        partial(embedding, "trained://resnet_imagenet900", 64, 32, partial(raml_torch.MirroredResnet8, 128)),
        1.2,
    ),
    "embedding by the public ResNet-50, 32 of 128²": (
        partial(embedding, "hf://timm/resnet50.a1_in1k", 128, 32, partial(raml_torch.resnet50, stem_pool=True)),
        1,
    ),
    "embedding by DINOv2, 8 of 224²": (
        partial(embedding, "hf://facebook/dinov2-small", 224, 8, partial(raml_torch.Dinov2Small, 224)),
        1.2,
    ),
    "RAML's step, 1-shot, 4 tasks": (partial(meta_step, "raml_mini_1shot"), 2),
    "RAML's step, 5-shot, 4 tasks": (partial(meta_step, "raml_mini_5shot"), 2),
}


def main(_: list[str]) -> None:
    print(f"{environment.hardware()}; PyTorch {torch.__version__}. Seconds a call.\n")
    print("| work | metashot | PyTorch | ratio | required |\n" + "|---" * 5 + "|")
    measured = []
    for name, (contest, required) in CONTESTS.items():
        if ONLY.value in name:
            work, rivals = contest()
            seconds = median_seconds({"ours": work, **{str(i): rival for i, rival in enumerate(rivals)}}, ROUNDS.value)
            ours, theirs = seconds.pop("ours"), min(seconds.values())
            both = {"metashot": ours, "PyTorch": theirs}
            measured.append({"work": name, "seconds": both, "ratio": theirs / ours, "shares": shares(work)})
            print(f"| {name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f} | {required} |", flush=True)
    if JSON.value:
        protocol = {"torch": str(torch.__version__), "precision": PRECISION.value}
        write_json(Path(JSON.value), {"format_version": 1, "measured": measured, **protocol, **environment.describe()})


if __name__ == "__main__":
    app.run(main)
