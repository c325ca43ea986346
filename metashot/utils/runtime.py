"""Process-wide choices of speed, memory and loading. None needs TensorFlow to be loaded."""

import ctypes
import gc
import importlib
import importlib.util
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import wrapt

from metashot.utils.console import waiting

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# TensorFlow and Keras load these if they find them, for features that no command uses. That is a third of their start.
_OPTIONAL_TO_KERAS = ("jax", "matplotlib", "pandas", "sklearn")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def has_avx512() -> bool:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return any(name.startswith(("AVX512", "X86_V4")) for name in extensions.get("found", ()))


def prefer_onednn() -> None:
    """Turns oneDNN on.

    TensorFlow enables oneDNN on the newest CPUs only, though its convolutions also win on older ones.
    """
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def grow_gpu_memory() -> None:
    """Lets TensorFlow claim a card's memory as it needs it, and not all at once."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def prefer_pips_cuda() -> None:
    """Sends XLA to pip's CUDA.

    XLA would take the system's `ptxas` first, and that of CUDA 13 has dropped the V100 and the P100.
    """
    flags, nvidia = os.environ.get("XLA_FLAGS", ""), importlib.util.find_spec("nvidia")
    folders = [Path(folder, "cuda_nvcc") for folder in (nvidia and nvidia.submodule_search_locations) or ()]
    found = [folder for folder in folders if (folder / "bin/ptxas").exists()]
    if found and "xla_gpu_cuda_data_dir" not in flags:
        os.environ["XLA_FLAGS"] = f'{flags} --xla_gpu_cuda_data_dir="{found[0]}"'.strip()


def keep_freed_memory() -> None:
    """Keeps freed memory.

    By default glibc returns each large tensor to the kernel, and the next one pays a fault for every page.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)  # the other arenas unmap their free heaps whatever the threshold
        mallopt(_M_TRIM_THRESHOLD, 2**30)


class _OnDemand:
    """Stands in Keras's register for one of our classes, whose import would load TensorFlow."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def from_config(self, config: dict[str, Any]) -> object:
        return getattr(importlib.import_module(self._module), self._name).from_config(config)


def let_keras_load(module: str, *classes: str) -> None:
    """Lets Keras open a file that holds these classes, whichever of metashot and Keras is imported first."""

    def register(keras: Any) -> None:
        for name in classes:
            keras.saving.get_custom_objects().setdefault(f"metashot>{name}", _OnDemand(module, name))

    wrapt.register_post_import_hook(register, "keras")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pauses the garbage collector.

    Modules live to the end. Searching them for garbage, as they load and on exit, costs over a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _hidden(modules: set[str]) -> Iterator[None]:
    sys.modules.update(dict.fromkeys(modules))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]


@contextmanager
def _without_notices() -> Iterator[None]:
    """Hides TensorFlow's notices, which would bury our messages.

    Some are written before TensorFlow reads the variable that turns them off.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # A command that trains several runs traces each one's steps, which TensorFlow takes for a mistake.
    logging.getLogger("tensorflow").addFilter(lambda record: "retracing" not in record.getMessage())
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def import_tensorflow_quietly() -> None:
    """Imports TensorFlow without its notices, and as quickly as it can.

    Setting TF_CPP_MIN_LOG_LEVEL brings its notices back.
    """
    if "tensorflow" in sys.modules:
        return
    notices = nullcontext() if "TF_CPP_MIN_LOG_LEVEL" in os.environ else _without_notices()
    unwanted = set(_OPTIONAL_TO_KERAS) - sys.modules.keys()
    with waiting("Loading TensorFlow", at_once=True), notices, _without_collecting(), _hidden(unwanted):
        import tensorflow  # noqa: F401
