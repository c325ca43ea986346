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


def conv4() -> nn.Module:
    blocks = [nn.Sequential(_conv_norm(inputs, 64, 3), nn.MaxPool2d(2), nn.ReLU(True)) for inputs in (3, 64, 64, 64)]
    return nn.Sequential(*blocks, nn.Flatten())


def _as_input(images: np.ndarray, layout: torch.memory_format) -> torch.Tensor:
    return (torch.from_numpy(images).permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)


def pretraining_step(settings: PretrainSettings, images: np.ndarray, classes: int, layout: torch.memory_format) -> Work:
    body, width = (conv4(), 1600) if settings.architecture == "conv4" else (resnet50(stem_pool=False), 2048)
    model = nn.Sequential(body, nn.Dropout(settings.dropout), nn.Linear(width, classes)).to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), settings.learning_rate, weight_decay=2 * settings.l2, fused=True)
    labels = torch.randint(classes, (len(images),))

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(_as_input(images, layout)), labels).backward()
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
