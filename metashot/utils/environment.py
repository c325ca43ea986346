"""The code and the machine behind a figure."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from metashot.utils.runtime import cores
from metashot.version import __version__


def commit() -> str | None:
    """Returns the commit of this checkout, or of the git URL that was installed."""
    checkout = Path(__file__).resolve().parents[2]
    try:
        if (checkout / ".git").exists():
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        installed_from = json.loads(metadata.distribution("metashot").read_text("direct_url.json") or "{}")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
    return installed_from.get("vcs_info", {}).get("commit_id")


def hardware(gpus: int = 0) -> str:
    """Returns the CPU, and the first `gpus` GPUs."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    cards = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")[:gpus])
    return ", ".join([cpu, f"{cores()} core{'s' * (cores() > 1)}", *(card.get("device_name", "GPU") for card in cards)])


def describe(gpus: int = 0) -> dict[str, Any]:
    versions = {"metashot": __version__, "tensorflow": tf.__version__, "keras": keras.__version__}
    return {"hardware": hardware(gpus), "commit": commit(), "versions": versions}
