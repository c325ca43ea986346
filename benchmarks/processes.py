import subprocess
import time
from pathlib import Path


def gigabytes(pid: int) -> dict[str, float]:
    """Reads a process's memory, by Linux's names; nothing once it has ended."""
    lines = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {line[0].rstrip(":"): int(line[1]) * 1024 / 1e9 for line in lines if line[-1] == "kB"}


def peak_gigabytes(command: list[str]) -> float:
    """Measures the peak memory of a command that must succeed.

    The system's own count for a child starts from its parent's size.
    """
    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = gigabytes(process.pid).get("VmHWM", peak)
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak
