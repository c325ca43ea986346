"""Refuses a network that cannot fit in memory. TensorFlow's CPU kernels would crash, and name no cause."""

from contextlib import suppress
from pathlib import Path

import psutil

from metashot.models.backbones.catalogue import ARCHITECTURES, BuiltIn
from metashot.presets.settings import RunSettings
from metashot.utils.errors import UserError


def _most_bytes() -> int:
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def check_memory(settings: RunSettings, images: int, architecture: str, copies: int = 2) -> None:
    """Refuses a network by a lower bound: the first block's maps of so many images, in training with their gradient."""
    network = ARCHITECTURES.get(architecture)
    if not isinstance(network, BuiltIn):
        return
    stride = 2 if getattr(settings, "downsample", "") == "stride" else network.first_stride
    size = settings.image_size or settings.source.image_size
    needed = 4 * copies * images * (size // stride) ** 2 * settings.filters
    if needed > (most := _most_bytes()):
        raise UserError(
            f"{images:,} images at image_size={size} and filters={settings.filters} need over {needed / 1e9:.0f} GB of "
            f"memory, and this process may use {most / 1e9:.0f}. Lower those settings, or the number of images."
        )
