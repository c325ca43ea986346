from pathlib import Path


def gigabytes(pid: int) -> dict[str, float]:
    """A process's memory, by Linux's names; nothing once it has ended."""
    lines = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {line[0].rstrip(":"): int(line[1]) * 1024 / 1e9 for line in lines if line[-1] == "kB"}
