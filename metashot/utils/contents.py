"""Decides what a path holds, so that every refusal can name the thing and say what to do with it."""

import json
import zipfile
from contextlib import suppress
from enum import Enum
from pathlib import Path

from metashot.utils.errors import DAMAGED_ARCHIVE, UserError
from metashot.utils.files import UNREADABLE_ARCHIVE, is_named_as_image, read_archive
from metashot.utils.flags import Flag

SAVING_FEATURES = 'numpy.savez("features.npz", features=features, labels=labels)'
_AS_ONNX = "Name it as hf://OWNER/MODEL if it is on the hub; or export it to ONNX, and give {}."
_ONNX_FLAG = Flag("backbone", "net.onnx@SCALE")
_MOST_HEADER_BYTES = 100_000_000  # the limit of the safetensors format


def _converting(*lines: str) -> str:
    return "\n  ".join(["Convert it with these lines, changed to fit what it holds:", *lines])


class Contents(Enum):
    """Each value has a description, what to do with such a path, and any flag that this advice names."""

    NOTHING = "missing", "Check its name."
    RUN = "a run", "Give it as {}.", Flag("ckpt")
    CHECKPOINT = "a checkpoint", "Give it as {}.", Flag("ckpt")
    BACKBONE = "a stored backbone", "Give it as {}.", Flag("backbone")
    KERAS_MODEL = "a Keras model", "If it turns images into features, give it as {}.", Flag("backbone")
    ONNX_MODEL = "an ONNX model", "Give it as {}.", Flag("backbone", "FILE@SCALE")
    FEATURES = "a file of features", "Give it as {}.", Flag("dataset")
    SETTINGS = "a TOML file of settings", "Train it by {}, and then name its run.", Flag("config")
    RESULT = "a result file", "`metashot compare` takes those."
    TASKS = "a file of tasks", "Give it as {}.", Flag("episodes")
    IMAGE = "a single image", "Name the folder that holds your class folders."
    ARCHIVE = "a packed archive", "Unpack it, and name the folder."
    OTHER_ARRAYS = "an .npz file of other arrays", f"Features are saved by {SAVING_FEATURES}."
    HUB_MODEL = "a model's folder from Hugging Face", _AS_ONNX, _ONNX_FLAG
    WEIGHTS = (
        "a .safetensors file of other arrays",
        f"A network's weights do not say what to compute. {_AS_ONNX}",
        _ONNX_FLAG,
    )
    LITERT_MODEL = "a LiteRT model", "Give the Keras model that it was made from, or an ONNX export."
    SAVED_MODEL = "a SavedModel", "An export of ours goes with `metashot predict`. Give any other as .keras or ONNX."
    HDF5 = (
        "an HDF5 file, such as an older Keras model, whose loading could run code",
        'If you trust it, convert a model by keras.saving.load_model(FILE, compile=False).save("net.keras"). '
        f"Read features by h5py, and save them by {SAVING_FEATURES}.",
    )
    NPY = (
        "saved as single NumPy arrays",
        _converting('features, labels = numpy.load("features.npy"), numpy.load("labels.npy")', SAVING_FEATURES),
    )
    PARQUET = (
        "a Parquet table",
        _converting(
            "table = pandas.read_parquet(FILE)",
            'features, labels = numpy.stack(table["embedding"]), numpy.asarray(table["class_name"], str)',
            SAVING_FEATURES,
        ),
    )
    TORCH = (
        "saved by PyTorch as a pickle, which could run code",
        "A network must be exported to ONNX. If it has features that you trust: "
        + _converting("features, labels = torch.load(FILE)", SAVING_FEATURES),
    )
    PICKLE = (
        "a pickle, which could run code",
        "If you trust it: " + _converting('features, labels = pickle.load(open(FILE, "rb"))', SAVING_FEATURES),
    )
    FOLDER = "a folder", ""
    UNKNOWN = "a file of no kind that metashot knows", ""

    def __init__(self, description: str, advice: str, flag: Flag | None = None) -> None:
        self.description = description
        self._advice = advice
        self._flag = flag

    @property
    def advice(self) -> str:
        return self._advice.format(self._flag) if self._flag else self._advice


_BY_FIRST_BYTES = {
    b"\x89HDF": Contents.HDF5,
    b"\x93NUMPY": Contents.NPY,
    b"PAR1": Contents.PARQUET,
    b"\x1f\x8b": Contents.ARCHIVE,
    b"\xfd7zXZ": Contents.ARCHIVE,
}
_BY_SUFFIX = {
    ".onnx": Contents.ONNX_MODEL,
    ".toml": Contents.SETTINGS,
    ".tflite": Contents.LITERT_MODEL,
    ".tar": Contents.ARCHIVE,
    **dict.fromkeys((".pt", ".pth"), Contents.TORCH),
    **dict.fromkeys((".pkl", ".pickle", ".plk"), Contents.PICKLE),
}


def _of_zip(path: Path) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except DAMAGED_ARCHIVE:
        return Contents.UNKNOWN
    if "config.json" in names:
        return Contents.KERAS_MODEL
    if any(name.endswith("/data.pkl") for name in names):
        return Contents.TORCH
    if "record.npy" in names:
        with suppress(*UNREADABLE_ARCHIVE):
            record = read_archive(path, with_arrays=False)[0]
            return Contents.BACKBONE if "architecture" in record else Contents.CHECKPOINT
        return Contents.UNKNOWN
    if all(name.endswith(".npy") for name in names):
        return Contents.FEATURES if "features.npy" in map(str.lower, names) else Contents.OTHER_ARRAYS
    return Contents.UNKNOWN if path.suffix.lower() == ".npz" else Contents.ARCHIVE


def _of_safetensors(path: Path) -> Contents:
    with path.open("rb") as file, suppress(ValueError, TypeError, RecursionError):
        length = min(int.from_bytes(file.read(8), "little"), _MOST_HEADER_BYTES)
        return Contents.FEATURES if "features" in map(str.lower, json.loads(file.read(length))) else Contents.WEIGHTS
    return Contents.UNKNOWN


def _of_file(path: Path) -> Contents:
    with path.open("rb") as file:
        start = file.read(512)
    suffix = path.suffix.lower()
    if start.startswith(b"PK") and (found := _of_zip(path)) is not Contents.UNKNOWN:
        return found
    if suffix == ".safetensors":
        return _of_safetensors(path)
    if suffix == ".json" and b'"support"' in start:
        return Contents.TASKS
    if suffix == ".json" and b'"preset"' in start and b'"caveats"' in start:
        return Contents.RESULT
    if is_named_as_image(path.name):
        return Contents.IMAGE
    by_bytes = (contents for first, contents in _BY_FIRST_BYTES.items() if start.startswith(first))
    return next(by_bytes, _BY_SUFFIX.get(suffix, Contents.UNKNOWN))


def _of_folder(path: Path) -> Contents:
    if any((path / "checkpoints" / name).exists() for name in ("latest.npz", "best.npz")):
        return Contents.RUN
    if (path / "saved_model.pb").exists():
        return Contents.SAVED_MODEL
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    suffixes = {entry.suffix.lower() for entry in entries}
    if (path / "config.json").is_file() and suffixes & {".safetensors", ".bin"}:
        return Contents.HUB_MODEL
    for suffix, contents in ((".pt", Contents.TORCH), (".npy", Contents.NPY), (".parquet", Contents.PARQUET)):
        if suffix in suffixes and suffixes <= {suffix, ".txt", ".json", ".md"}:
            return contents
    return Contents.FOLDER


def contents_of(path: Path) -> Contents:
    """Goes by a file's first bytes where its kind has a signature, and else by its name. It runs nothing."""
    if path.is_dir():
        return _of_folder(path)
    if path.is_file():
        return _of_file(path)
    return Contents.UNKNOWN if path.exists() else Contents.NOTHING


def why_not(path: Path, wanted: str, *allowed: Contents) -> str | None:
    """Says what a path holds, if that is known and is not the `wanted` thing. Of any other, its reader knows more."""
    found = contents_of(path)
    if found in (*allowed, Contents.NOTHING, Contents.FOLDER, Contents.UNKNOWN):
        return None
    return f"{path} is {found.description}, and no {wanted}. {found.advice}"


def refuse_other_contents(path: Path, wanted: str, *allowed: Contents) -> None:
    if reason := why_not(path, wanted, *allowed):
        raise UserError(reason)
