"""Pre-training, embedding and RAML's step as a researcher would write them in PyTorch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.aml_torch import TorchMetaSgd
from benchmarks.timing import Work
from metashot.presets.method_settings import PretrainSettings


def _conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == 4 * width else _conv_norm(inputs, 4 * width, 1, stride)
        narrow, conv = _conv_norm(inputs, width, 1), _conv_norm(width, width, 3, stride)
        self.path = nn.Sequential(narrow, nn.ReLU(True), conv, nn.ReLU(True), _conv_norm(width, 4 * width, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet50(stem_pool: bool) -> nn.Module:
    layers, inputs = [_conv_norm(3, 64, 7, 2), nn.ReLU(True), *[nn.MaxPool2d(3, 2, 1)] * stem_pool], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(_Bottleneck(inputs, 64 * 2**stage, 2 if stage and not block else 1))
            inputs = 256 * 2**stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class _Basic(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        pooled = nn.Sequential(nn.AvgPool2d(2), _conv_norm(inputs, width, 1))
        self.shortcut = nn.Identity() if inputs == width else pooled
        first = _conv_norm(inputs, width, 3, width // inputs)
        self.path = nn.Sequential(first, nn.ReLU(True), _conv_norm(width, width, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet8(filters: int) -> nn.Module:
    stem = nn.Conv2d(3, filters, 6, 4, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU(True)
    blocks = _Basic(filters, filters), _Basic(filters, 2 * filters), _Basic(2 * filters, 4 * filters)
    last = _conv_norm(4 * filters, 5 * filters, 1), nn.ReLU(True)
    return nn.Sequential(*stem, *blocks, *last, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def conv4() -> nn.Module:
    blocks = [nn.Sequential(_conv_norm(inputs, 64, 3), nn.MaxPool2d(2), nn.ReLU(True)) for inputs in (3, 64, 64, 64)]
    return nn.Sequential(*blocks, nn.Flatten())


class MirroredResnet8(nn.Module):
    """The work of our readout: the network on each image and on its mirror image."""

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.network = resnet8(filters)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(torch.cat([x, x.flip(3)])).unflatten(0, (2, -1)).mean(0).sqrt()


class Dinov2Small(nn.Module):
    """Its shapes, on PyTorch's fused encoder. It is spared the layer scales and the resizing of the positions."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 384, 14, 14)
        self.positions = nn.Parameter(torch.randn((size // 14) ** 2 + 1, 384))
        layer = nn.TransformerEncoderLayer(384, 6, 1536, activation="gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 12, nn.LayerNorm(384), enable_nested_tensor=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = functional.pad(self.patches(x).flatten(2).transpose(1, 2), (0, 0, 1, 0))
        return self.encoder(tokens + self.positions)[:, 0]


def _as_input(images: np.ndarray, layout: torch.memory_format) -> torch.Tensor:
    return (torch.from_numpy(images).permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)


def _body(settings: PretrainSettings) -> tuple[nn.Module, int]:
    """Returns the network, and the width of its features."""
    if settings.architecture == "resnet8":
        return resnet8(settings.filters), 5 * settings.filters
    return (conv4(), 1600) if settings.architecture == "conv4" else (resnet50(stem_pool=False), 2048)


def pretraining_step(settings: PretrainSettings, images: np.ndarray, classes: int, layout: torch.memory_format) -> Work:
    """Builds PyTorch's step, always by Adam and a plain output layer, which are less work than Muon and a cosine."""
    body, width = _body(settings)
    model = nn.Sequential(body, nn.Dropout(settings.dropout), nn.Linear(width, classes)).to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), settings.learning_rate, weight_decay=2 * settings.l2, fused=True)
    labels = torch.randint(classes, (len(images),))

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, settings.precision == "bfloat16"):
            loss = functional.cross_entropy(model(_as_input(images, layout)), labels)
        loss.backward()
        optimizer.step()

    return step


def embedding(model: nn.Module, images: np.ndarray, layout: torch.memory_format) -> Work:
    model = model.eval().to(memory_format=layout)
    return torch.inference_mode()(lambda: model(_as_input(images, layout)).numpy())


class TorchRaml(TorchMetaSgd):
    """On features that are already scaled."""

    def _logits(self, weights: Mapping[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        gated = x * torch.sigmoid(torch.addmm(weights["aao/gate/bias"], x, weights["aao/gate/kernel"]))
        gated = functional.dropout(gated, self.settings.dropout)
        return torch.addmm(weights["aao/classifier/bias"], gated, weights["aao/classifier/kernel"])
