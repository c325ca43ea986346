"""A frozen ONNX model, from pixels to features, under ONNX Runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from metashot.utils.errors import UserError, some_of

ONNX = "onnx"
# Each scale's mean and deviation, in pixels from 0 to 255.
SCALES = {
    "imagenet": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    "clip": (255 * np.array([0.48145466, 0.4578275, 0.40821073]), 255 * np.array([0.26862954, 0.26130258, 0.27577711])),
    "unit": (0.0, 255.0),
    "signed": (127.5, 127.5),
    "byte": (0.0, 1.0),
}
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_MISSING = "An ONNX backbone needs two more packages. Run: pip install onnx onnxruntime"


def read_model(path: Path) -> bytes:
    """Reads it with any weights that lie in a file beside it."""
    try:
        import onnx
    except ImportError:
        raise UserError(_MISSING) from None
    try:
        return onnx.load(path, "protobuf").SerializeToString()
    except Exception as error:  # protobuf and onnx raise many kinds
        raise UserError(f"{path} cannot be read as an ONNX model of under 2 GB ({str(error)[:200]}).") from None


def count_weights(model: bytes) -> int:
    import onnx

    return sum(int(np.prod(weight.dims)) for weight in onnx.load_from_string(model).graph.initializer)


class OnnxSession:
    """Runs a model that takes one batch of images. It knows nothing of what the outputs mean."""

    def __init__(self, model: bytes, scale: str, name: str) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UserError(_MISSING) from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors reach the user in ours
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base
            raise UserError(f"ONNX Runtime cannot open {name} ({str(error)[:300]}).") from None
        self.name = name
        self.scale = scale
        self.outputs = {output.name: output.shape for output in self._session.get_outputs()}
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _TYPES:
            raise self.wrong_input()
        self._input = inputs[0]
        if _TYPES[self._input.type] == np.uint8 and scale != "byte":
            raise UserError(f"{name} takes uint8 pixels, so its scale is @byte.")
        self.shape = [size if isinstance(size, int) and size > 0 else 0 for size in self._input.shape]  # 0 is free
        # That operation takes its range from the whole batch, so each image must go alone.
        self._batch = self.shape[0] or int(b"DynamicQuantizeLinear" in model)

    def wrong_input(self) -> UserError:
        found = some_of(f"{one.type} {one.shape}" for one in self._session.get_inputs())
        return UserError(f"{self.name} takes {found}. A backbone takes one batch of square images of 1 or 3 channels.")

    def _run(self, batch: np.ndarray, output: str, side: int) -> np.ndarray:
        """Runs one batch. A model with a fixed batch gets zeros in its empty places."""
        filled = np.pad(batch, [(0, max(0, self._batch - len(batch))), (0, 0), (0, 0), (0, 0)])
        try:
            values = np.asarray(self._session.run([output], {self._input.name: filled})[0], np.float32)
        except Exception as error:
            raise UserError(
                f"{self.name} fails on images of {side} pixels. Set image_size to the size that it was exported for. "
                f"ONNX Runtime said: {str(error)[:300]}"
            ) from None
        if not 2 <= values.ndim <= 4 or len(values) != len(filled):
            raise UserError(
                f"{self.name} gives the shape {values.shape} for {len(filled)} images. A backbone gives a vector, a "
                "map or tokens for each image, with the images on the first axis."
            )
        return values[: len(batch)]

    def __call__(self, images: np.ndarray, channels_first: bool, output: str) -> np.ndarray:
        """Computes that output for uint8 images [n,side,side,channels]."""
        mean, deviation = SCALES[self.scale]
        pixels = ((images - np.float32(mean)) / np.float32(deviation)).astype(_TYPES[self._input.type])
        pixels = pixels.transpose(0, 3, 1, 2) if channels_first else pixels
        size = self._batch or len(pixels)
        batches = (pixels[first : first + size] for first in range(0, len(pixels), size))
        return np.concatenate([self._run(batch, output, images.shape[1]) for batch in batches])


class OnnxNetwork:
    """`architecture` has the `scale`, and says how to read the model: `channels_first`, `output`, `feature_axis`.

    A backbone of format 2 may state none of the three. It is then read as it was when it was stored.
    """

    def __init__(self, model: bytes, architecture: Mapping[str, Any], name: str) -> None:
        self._session = OnnxSession(model, architecture["scale"], name)
        outputs = self._session.outputs
        self._channels_first = architecture.get("channels_first", self._session.shape[1] in (1, 3))
        self._output = architecture.get("output") or max(outputs, key=lambda name: len(outputs[name]) == 2)
        self._feature_axis = architecture.get("feature_axis")

    def _unstated_axis(self, shape: tuple[int, ...]) -> int:
        if len(shape) < 4:
            return len(shape) - 1
        is_first, is_last = shape[2] == shape[3], shape[1] == shape[2]
        return 1 if (self._channels_first if is_first == is_last else is_first) else 3

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Computes features [n,d] of uint8 images [n,side,side,channels]. A map or tokens count by their mean."""
        values = self._session(images, self._channels_first, self._output)
        feature_axis = self._feature_axis or self._unstated_axis(values.shape)
        return values.mean(tuple(axis for axis in range(1, values.ndim) if axis != feature_axis))
