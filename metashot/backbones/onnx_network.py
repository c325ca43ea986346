"""A frozen ONNX model, from pixels to features, under ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np

from metashot.utils.errors import UserError, some_of

ONNX = "onnx"
# Each scale's mean and deviation, in pixels from 0 to 255.
SCALES = {
    "imagenet": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    "unit": (0.0, 255.0),
    "byte": (0.0, 1.0),
}
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_MISSING = "An ONNX backbone needs two more packages. Run: pip install onnx onnxruntime"


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx") or name.lower().rpartition("@")[0].endswith(".onnx")


def file_and_scale(name: str) -> tuple[Path, str]:
    file, _, scale = (name, "", "") if name.lower().endswith(".onnx") else name.rpartition("@")
    if scale.lower() not in SCALES:
        raise UserError(
            f"An ONNX file does not say which pixels it takes. Name it as {file}@imagenet for ImageNet's mean and "
            f"deviation, {file}@unit for pixels from 0 to 1, or {file}@byte for 0 to 255."
        )
    return Path(file).expanduser(), scale.lower()


def read_model(path: Path) -> bytes:
    """With any weights that lie in a file beside it."""
    try:
        import onnx
    except ImportError:
        raise UserError(_MISSING) from None
    try:
        return onnx.load(path, "protobuf").SerializeToString()
    except Exception as error:  # protobuf and onnx raise many kinds
        raise UserError(f"{path} cannot be read as an ONNX model of under 2 GB ({str(error)[:200]}).") from None


class OnnxNetwork:
    def __init__(self, model: bytes, scale: str, name: str) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UserError(_MISSING) from None
        try:
            self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base
            raise UserError(f"ONNX Runtime cannot open {name} ({str(error)[:300]}).") from None
        self._name, self._scale = name, scale
        self._read_input(self._session.get_inputs())
        self._output = self._chosen_output(self._session.get_outputs())

    def _read_input(self, inputs: list[Any]) -> None:
        shape = [size if isinstance(size, int) else 0 for size in inputs[0].shape] if inputs else []  # 0 is free
        places = [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in (1, 3)]
        if len(inputs) != 1 or len(places) != 1 or shape[2] != shape[4 - places[0]] or inputs[0].type not in _TYPES:
            found = some_of(f"{one.type} {one.shape}" for one in inputs)
            raise UserError(
                f"{self._name} takes {found}. A backbone takes one batch of square images of 1 or 3 channels."
            )
        self._input, self._type, self._batch = inputs[0].name, _TYPES[inputs[0].type], shape[0]
        self._has_channels_first, self.channels, self.size = places[0] == 1, shape[places[0]], shape[2]
        if self._type == np.uint8 and self._scale != "byte":
            raise UserError(f"{self._name} takes uint8 pixels, so its scale is @byte.")
        if self.channels == 1 and self._scale == "imagenet":
            raise UserError(f"{self._name} takes grey images, and @imagenet is for colour. Give @unit or @byte.")

    def _chosen_output(self, outputs: list[Any]) -> str:
        chosen = outputs if len(outputs) == 1 else [one for one in outputs if len(one.shape) == 2]
        if len(chosen) != 1:
            found = some_of(f"{one.name} {one.shape}" for one in outputs)
            raise UserError(f"{self._name} gives {found}. Export it with its features as the only output.")
        return chosen[0].name

    def _as_vectors(self, output: np.ndarray) -> np.ndarray:
        if output.ndim == 4:  # a map, whose two equal axes are its height and width
            is_first, is_last = output.shape[2] == output.shape[3], output.shape[1] == output.shape[2]
            has_channels_first = self._has_channels_first if is_first == is_last else is_first
            return output.mean((2, 3) if has_channels_first else (1, 2))
        if output.ndim not in (2, 3):
            raise UserError(f"{self._name} gives the shape {output.shape}. A backbone gives a vector, a map or tokens.")
        return output.mean(1) if output.ndim == 3 else output

    def _run(self, batch: np.ndarray) -> np.ndarray:
        """A model with a fixed batch gets zeros in its empty places."""
        filled = np.pad(batch, [(0, max(0, self._batch - len(batch))), (0, 0), (0, 0), (0, 0)])
        try:
            (output,) = self._session.run([self._output], {self._input: filled})
        except Exception as error:
            raise UserError(f"{self._name} fails on images of {batch.shape[2]} pixels ({str(error)[:300]}).") from None
        return self._as_vectors(np.asarray(output, np.float32))[: len(batch)]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Features [n,d] of uint8 images [n,height,width,channels]."""
        mean, deviation = SCALES[self._scale]
        pixels = ((images - np.float32(mean)) / np.float32(deviation)).astype(self._type)
        pixels = pixels.transpose(0, 3, 1, 2) if self._has_channels_first else pixels
        size = self._batch or len(pixels)
        return np.concatenate([self._run(pixels[first : first + size]) for first in range(0, len(pixels), size)])
