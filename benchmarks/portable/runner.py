"""Trains the export that it lies in, with only JAX and NumPy. The same command again goes on.

An export is a program: run only those that you made.
"""

import argparse
import json
import os
import platform
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend

State = dict[str, Any]


def compile_program(text: str) -> Any:
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    return backend.get_backend().compile_and_load(text, jax.devices()[:1], options)


class Program:
    def __init__(self, folder: Path, name: str, manifest: dict[str, Any], splits: list[str]) -> None:
        self._described = manifest["programs"][name]
        self._executable = compile_program((folder / f"{name}.mlir").read_text())
        with np.load(folder / f"{name}.npz") as constants, np.load(folder / "rows.npz") as stored:
            self._constants = jax.device_put(dict(constants))
            rows = np.concatenate([stored[split] for split in splits])
        self._rows = jax.device_put(rows.astype(np.float32) if rows.dtype == np.float16 else rows)

    def __call__(self, state: State, first: int) -> State:
        known = state | self._constants
        captured = [known[name] for name in self._described["captured"]]
        results = self._executable.execute([self._rows, jax.device_put(np.int64(first)), *captured])
        return dict(zip(self._described["results"], results, strict=False))


def load(path: Path) -> tuple[dict[str, Any], State]:
    with np.load(path) as stored:
        arrays = dict(stored)
    return json.loads(arrays.pop("record").tobytes()), jax.device_put(arrays)


def save(path: Path, record: dict[str, Any], state: State) -> None:
    """Writes the state as a metashot checkpoint."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **jax.device_get(state))
        os.fsync(file.fileno())
    partial.replace(path)


class Runner:
    def __init__(self, folder: Path, out: Path) -> None:
        self.out, self.manifest = out, json.loads((folder / "manifest.json").read_text())
        start, self.state = load(folder / "start.npz")
        self.record = start
        if (out / "latest.npz").exists():
            self.record, self.state = load(out / "latest.npz")
            if any(self.record[part] != start[part] for part in ("settings", "data")):
                raise SystemExit(f"{out} is the outcome of another export. Use another --out.")
        self.settings, self.progress = self.record["settings"], self.record["progress"]
        self.record.setdefault("curves", [])
        self._train = Program(folder, "train", self.manifest, self.manifest["trained_on"])
        self._validate = Program(folder, "validate", self.manifest, ["val"])
        device = jax.devices()[0]
        self.hardware = f"{platform.machine()} CPU" if device.platform == "cpu" else device.device_kind
        here = {
            "hardware": self.hardware,
            "runtime": "JAX, from StableHLO",
            "versions": self.manifest["versions"] | {"jax": jax.__version__},
            "device": {"kind": device.platform, "devices": 1, "workers": 1},
            **self.manifest["exported"],
        }
        if here not in self.progress["environments"]:
            self.progress["environments"].append(here)
        out.mkdir(parents=True, exist_ok=True)

    def take_steps(self) -> float:
        """Returns their seconds."""
        started, count = time.monotonic(), self.manifest["steps_a_call"]
        results = self._train(self.state, self.progress["step"])
        self.state = {name: results.pop(name) for name in self.state}
        metrics = {tag: float(np.mean(values)) for tag, values in jax.device_get(results).items()}
        self.progress["step"] += count
        if not np.isfinite(list(metrics.values())).all():
            raise SystemExit(f"Training diverged by step {self.progress['step']}. What was saved before is intact.")
        seconds = time.monotonic() - started
        if self.progress["step"] % self.settings["log_every"] == 0:
            metrics["speed/tasks_per_second"] = count * self.settings["batch_size"] / seconds
            self.record["curves"].append([self.progress["step"], metrics])
        return seconds

    def validate(self) -> None:
        tasks, step, validations = (
            self.settings["validation_tasks"],
            self.progress["step"],
            self.progress["validations"],
        )
        calls = [self._validate(self.state, first) for first in range(0, tasks, self.manifest["validation_batch"])]
        if not all(np.all(call["finite"]) for call in calls):
            raise SystemExit(f"The logits are NaN or infinite at step {step}. What was saved before is intact.")
        right = np.concatenate([call["right"] for call in calls])[:tasks]
        per_task = 100.0 * right / (self.settings["way"] * self.settings["query"])
        accuracy = float(per_task.mean())
        ci95 = float(self.manifest["critical_value"] * per_task.std(ddof=1) / np.sqrt(tasks))
        is_best = all(accuracy > earlier["accuracy"] for earlier in validations)
        validations.append({"step": step, "accuracy": accuracy, "ci95": ci95})
        if is_best and not self.settings["train_on_val"]:
            save(self.out / "best.npz", self.record | {"curves": []}, self.state)
        print(f"step {step}: validation accuracy {accuracy:.2f} ± {ci95:.2f}%", flush=True)

    def train(self, deadline: float) -> None:
        settings, progress, calls, validating = self.settings, self.progress, list[float](), 0.0
        saved = counted = time.monotonic()
        # The first call is always made, so that every slice gets somewhere.
        while progress["step"] < settings["steps"] and (
            not calls or time.monotonic() + calls[-1] + validating < deadline
        ):
            calls.append(self.take_steps())
            progress["seconds"] += time.monotonic() - counted
            counted = time.monotonic()
            if progress["step"] % settings["validate_every"] == 0 or progress["step"] == settings["steps"]:
                self.validate()
                validating = time.monotonic() - counted
            if time.monotonic() - saved >= settings["checkpoint_seconds"]:
                save(self.out / "latest.npz", self.record, self.state)
                saved = time.monotonic()
        if calls:
            save(self.out / "latest.npz", self.record, self.state)
            rate = self.manifest["steps_a_call"] * settings["batch_size"] / np.median(calls)
            print(f"{rate:,.1f} tasks a second on {self.hardware}, without validation")
        finished = progress["step"] == settings["steps"]
        print(f"Step {progress['step']} of {settings['steps']}. {'Finished' if finished else 'Run it again'}.")


def main() -> None:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="The folder for the outcome.")
    parser.add_argument("--minutes", type=float, default=9, help="When to stop, compiling included. Default: 9.")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)  # the sampler hashes in 64 bits
    Runner(Path(__file__).parent, arguments.out).train(started + 60 * arguments.minutes)


if __name__ == "__main__":
    main()
