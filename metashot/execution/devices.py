"""What a run computes on: the CPU or GPUs, of one machine or of several."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from metashot.models.ops.products import precision
from metashot.presets.limits import DEVICES, check_choice
from metashot.utils import environment
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag

Structure = TypeVar("Structure")
_LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class Devices:
    """Each device holds a replica of the weights, and takes an equal share of every batch."""

    def __init__(self, kind: str = "cpu", strategy: tf.distribute.Strategy | None = None) -> None:
        self.kind, self.strategy = kind, strategy or tf.distribute.get_strategy()
        self.count: int = self.strategy.num_replicas_in_sync
        numbers = self.strategy.experimental_local_results(self._for_each(lambda number: number))
        self._local = len(numbers)
        self.worker, self.workers = numbers[0] // self._local, self.count // self._local

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def describe(self) -> dict[str, Any]:
        used = {"kind": self.kind, "devices": self.count, "workers": self.workers}
        return environment.describe(self._local if self.kind == "gpu" else 0) | {"device": used}

    def __str__(self) -> str:
        shared = f"; {self.count} devices" if self.count > 1 else ""
        if self.workers > 1:
            shared += f" on {self.workers} workers"
        return self.describe()["hardware"] + shared

    @contextmanager
    def in_use(self, memory_settings: str = "", arithmetic: str = "float32") -> Iterator[None]:
        """Computes on these devices. `memory_settings` are any to lower when memory runs out."""
        shuns_gpu = self.kind == "cpu" and tf.config.list_logical_devices("GPU")
        try:
            with tf.device("/CPU:0") if shuns_gpu else nullcontext(), precision(arithmetic):
                yield
        except tf.errors.ResourceExhaustedError:
            cures = ["Stop other programs that use it"]
            cures += [f"give {Flag('device', 'cpu')}"] if self.kind == "gpu" else []
            cures += [f"lower {memory_settings}"] if memory_settings else []
            raise UserError(f"Out of memory on the {self.kind.upper()}. {', or '.join(cures)}.") from None
        except _LOST_WORKER:
            if self.workers == 1:
                raise
            raise UserError(
                "Another worker stopped, or cannot be reached. The last checkpoint is intact: "
                "start all workers again with the same commands."
            ) from None

    def replicating(self) -> AbstractContextManager[object]:
        """Gives each variable that is made inside a replica on each device."""
        return self.strategy.scope() if self.count > 1 else nullcontext()

    def share(self, batch_size: int) -> int:
        if batch_size % self.count:
            raise UserError(
                f"batch_size={batch_size} does not divide among {self.count} devices. Make it a multiple of "
                f"{self.count}, or use fewer devices (CUDA_VISIBLE_DEVICES chooses GPUs)."
            )
        return batch_size // self.count

    def _for_each(self, make: Callable[[int], Any]) -> Any:
        """Makes one value for each device of this worker, from the device's number among all."""
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: make(context.replica_id_in_sync_group)
        )

    def copy_to_each(self, array: np.ndarray) -> Any:
        def copy(number: int) -> tf.Tensor:
            with tf.device(self.strategy.extended.worker_devices[number % self._local]):
                return tf.identity(array)

        return self._for_each(copy) if self.count > 1 else tf.identity(array)

    def split(self, batch: Structure) -> Structure:
        """Divides this worker's part of a batch into one share for each of its devices."""
        if self.count == 1:
            return batch
        return self._for_each(
            lambda number: tf.nest.map_structure(lambda x: tf.split(x, self._local)[number % self._local], batch)
        )

    def run(self, function: Callable[..., Structure], *arguments: Any) -> Structure:
        """Runs a function on every device. It must return the same on each."""
        if self.count == 1:
            return function(*arguments)
        unconverted = tf.autograph.experimental.do_not_convert(function)
        return self.strategy.experimental_local_results(self.strategy.run(unconverted, arguments))[0]

    def number(self) -> tf.Tensor | int:
        """Says, inside `run`, which device this is."""
        return tf.distribute.get_replica_context().replica_id_in_sync_group if self.count > 1 else 0

    def mean(self, values: Structure) -> Structure:
        """Averages over all devices, inside `run`."""
        return tf.distribute.get_replica_context().all_reduce("MEAN", values) if self.count > 1 else values

    def gather(self, numbers: Sequence[int]) -> np.ndarray:
        """Gathers each device's worker's `numbers`, in rows. It waits until all workers have called it."""
        row = np.array([numbers], np.int64)
        return self.strategy.gather(self.copy_to_each(row), 0).numpy() if self.workers > 1 else row


def _kind(device: str) -> str:
    check_choice(Flag("device"), device, DEVICES)
    found = tf.config.get_visible_devices("GPU")
    if device == "gpu" and not found:
        raise UserError(
            f"{Flag('device', 'gpu')}: TensorFlow finds no GPU. Install metashot[gpu], by `pip install '.[gpu]'` in a "
            f"checkout on Linux or WSL, and check `nvidia-smi` and CUDA_VISIBLE_DEVICES. Or leave {Flag('device')} "
            "out."
        )
    return "gpu" if found and device != "cpu" else "cpu"


def one_device(device: str) -> Devices:
    return Devices(_kind(device))


@cache  # a process can join a cluster only once
def _join_cluster(described: str, kind: str) -> tf.distribute.Strategy:
    example = {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}
    try:
        stated = json.loads(described)
        cluster, task = stated["cluster"], stated["task"]
        if not cluster.keys() <= {"chief", "worker"} or not 0 <= int(task["index"]) < len(cluster[task["type"]]):
            raise ValueError("it must list only workers, and this task among them")
        if kind == "cpu":
            tf.config.set_visible_devices([], "GPU")
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"TF_CONFIG cannot be used ({error!r}). Unset it, or write it as {json.dumps(example)}."
        ) from None
    except (RuntimeError, tf.errors.OpError) as error:
        raise UserError(
            f"Could not join the cluster in TF_CONFIG: {str(error).splitlines()[0]} Check that each worker's port is "
            "free and reachable, and that TensorFlow has not yet run anything in this process."
        ) from None


def all_devices(device: str) -> Devices:
    """Finds every device of that kind: on this machine, or on all the workers of TF_CONFIG."""
    kind = _kind(device)
    if described := os.environ.get("TF_CONFIG", "").strip():
        return Devices(kind, _join_cluster(described, kind))
    local = [found.name for found in tf.config.list_logical_devices(kind.upper())]
    return Devices(kind, tf.distribute.MirroredStrategy(local) if len(local) > 1 else None)
