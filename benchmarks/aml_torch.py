"""AML's second-order Meta-SGD step as a researcher would write it in PyTorch: by a loop, or by `torch.func`."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional

from metashot.presets.settings import GradientSettings

Task = Sequence[torch.Tensor]  # support, its labels, query, its labels


class TorchMetaSgd:
    """Starts from our learner's variables, under the same names."""

    def __init__(self, settings: GradientSettings, variables: Mapping[str, np.ndarray], channels_last: bool) -> None:
        self.settings = settings
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.parameters = {}
        for name, value in variables.items():
            tensor = torch.tensor(value)
            if tensor.ndim == 4:
                tensor = tensor.permute(3, 2, 0, 1).clone(memory_format=self.layout)
            self.parameters[name] = tensor.requires_grad_()
        self.rates = {
            name.removeprefix("rates/").replace(".", "/"): rate
            for name, rate in self.parameters.items()
            if name.startswith("rates/")
        }
        self.optimizer = torch.optim.Adam(self.parameters.values(), settings.learning_rate, fused=True)

    def _logits(self, weights: Mapping[str, torch.Tensor], images: torch.Tensor) -> torch.Tensor:
        dtype = weights["network/classifier/bias"].dtype
        x = (images.permute(0, 3, 1, 2).to(dtype) / 255).clone(memory_format=self.layout)
        for number in range(1, 5):
            block = f"network/convnet/block{number}"
            x = functional.conv2d(x, weights[f"{block}/kernel"], padding=1)
            offset = weights[f"{block}/offset"].to(x.dtype)  # under vmap, batch norm cannot mix precisions
            x = functional.batch_norm(x, None, None, torch.ones_like(offset), offset, training=True, eps=1e-3)
            x = functional.max_pool2d(x, 2).relu()  # the same as ReLU first, and cheaper
        gate = torch.sigmoid(x.mean((2, 3)) @ weights["network/gate/kernel"] + weights["network/gate/bias"])
        x = functional.dropout((x.permute(0, 2, 3, 1) * gate[:, None, None]).flatten(1), self.settings.dropout)
        return x @ weights["network/classifier/kernel"] + weights["network/classifier/bias"]

    def _loss(self, weights: Mapping[str, torch.Tensor], rows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return (
            functional.cross_entropy(self._logits(weights, rows), labels.long(), reduction="sum") / self.settings.shot
        )

    def _backward(self, tasks: Sequence[Task]) -> None:
        self.optimizer.zero_grad()
        initial = [self.parameters[name] for name in self.rates]
        for support, support_labels, query, query_labels in tasks:
            inner_loss = self._loss(self.parameters, support, support_labels)
            gradients = torch.autograd.grad(inner_loss, initial, create_graph=True)
            adapted = {
                name: self.parameters[name] - rate * gradient
                for (name, rate), gradient in zip(self.rates.items(), gradients, strict=True)
            }
            (self._loss(self.parameters | adapted, query, query_labels) / len(tasks)).backward()
        self._penalise()

    def _penalise(self) -> None:
        flat = torch.cat([self.parameters[name].flatten() for name in self.rates])
        (self.settings.l1 * flat.abs().sum() + self.settings.l2 * flat.square().sum()).backward()

    def gradients(self, tasks: Sequence[Task]) -> list[np.ndarray]:
        """Computes the meta-gradients, in TensorFlow's layout."""
        self._backward(tasks)
        found = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        return [(gradient.permute(2, 3, 1, 0) if gradient.ndim == 4 else gradient).numpy() for gradient in found]

    def step(self, tasks: Sequence[Task]) -> None:
        self._backward(tasks)
        if self.settings.clip_value:
            torch.nn.utils.clip_grad_value_(self.parameters.values(), self.settings.clip_value)
        self.optimizer.step()


class FunctionalMetaSgd(TorchMetaSgd):
    """All tasks at once under `vmap`; or, `compiled`, one task at a time as a single graph."""

    def __init__(self, settings: GradientSettings, variables: Mapping[str, np.ndarray], compiled: bool) -> None:
        super().__init__(settings, variables, channels_last=compiled)  # vmap has no channels-last layout
        self.compiled, of_a_task = compiled, torch.func.grad(self._query_loss)
        if compiled:
            self._gradients = torch.compile(of_a_task, fullgraph=True, dynamic=False)
        else:
            self._gradients = torch.func.vmap(of_a_task, (None, 0), randomness="different")

    def _query_loss(self, parameters: dict[str, torch.Tensor], task: Task) -> torch.Tensor:
        gradients = torch.func.grad(lambda adapting: self._loss(parameters | adapting, task[0], task[1]))(
            {name: parameters[name] for name in self.rates}
        )
        adapted = {
            name: parameters[name] - parameters[f"rates/{name.replace('/', '.')}"] * gradient
            for name, gradient in gradients.items()
        }
        return self._loss(parameters | adapted, task[2], task[3])

    def _backward(self, tasks: Sequence[Task]) -> None:
        values = {name: parameter.detach() for name, parameter in self.parameters.items()}
        if self.compiled:
            each = [self._gradients(values, task) for task in tasks]
            stacked = {name: torch.stack([of_a_task[name] for of_a_task in each]) for name in values}
        else:
            stacked = self._gradients(values, [torch.stack(parts) for parts in zip(*tasks, strict=True)])
        for name, parameter in self.parameters.items():
            parameter.grad = torch.empty_like(parameter).copy_(stacked[name].mean(0))
        self._penalise()


def as_tasks(batch: Sequence[np.ndarray]) -> list[Task]:
    return list(zip(*map(torch.tensor, batch), strict=True))
