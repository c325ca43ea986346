"""The public classifier, in scikit-learn's manner."""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from metashot.classifier.export import converters, storage
from metashot.classifier.export.targets import EXTRAS, export_target, onnx_target, tflite_target
from metashot.classifier.fit.fitted import Fitted, Verdict, fit
from metashot.classifier.fit.model import open_model
from metashot.classifier.fit.support import read_support
from metashot.classifier.photos.arrays import as_pictures
from metashot.classifier.photos.folders import Listing
from metashot.classifier.photos.sources import UNKNOWN, check_choices, check_two_classes, classes_of, read_sources
from metashot.data.names import in_one_spelling
from metashot.models.ops.products import precision
from metashot.utils.errors import DataError, UserError
from metashot.utils.files import is_named_as_image
from metashot.utils.outputs import PathLike
from metashot.utils.randomness import private_randomness


def _listings(sources: Any, level: str) -> list[Listing]:
    named = sources if isinstance(sources, list | tuple) else [sources]
    if not all(isinstance(name, str | os.PathLike) and not is_named_as_image(os.fspath(name)) for name in named):
        raise UserError("The labels are missing. Give one for each image, or a folder of class folders.")
    listings = read_sources([Path(name).expanduser() for name in named], [], level)
    for note in (note for listing in listings for note in listing.notes):
        warnings.warn(note, stacklevel=5)
    return listings


def _examples(images: Any, labels: Any) -> Listing:
    pictures, labels = as_pictures(images), np.array(np.asarray(labels).tolist())
    if labels.shape != (len(pictures),):
        raise UserError(f"There are {len(pictures)} images, but labels of shape {labels.shape}. Give one for each.")
    if labels.dtype.kind not in "biufU" or (labels != labels).any():
        raise UserError("A label is missing, or neither text nor a number. Give text or a number for each image.")
    return Listing(pictures, in_one_spelling(labels.tolist()) if labels.dtype.kind == "U" else labels.tolist(), [])


class Classifier(ClassifierMixin, BaseEstimator):
    """Labels images after seeing a few of each class. Images are paths, PIL images or arrays.

    It fits the head `method` on the features of `backbone`, which by default is a public one that is downloaded
    once. Or it adapts the meta-trained run `ckpt`. With `reject`, it calls an image that shows none of the classes
    `unknown`, and loses about that share of the others. `classes="leaves"` takes the deepest folders for classes, and
    `whole_frame` squeezes an image where the backbone would crop it.
    """

    def __init__(
        self,
        *,
        backbone: PathLike | None = None,
        ckpt: PathLike | None = None,
        method: str | None = None,
        reject: float = 0.0,
        classes: str = "top",
        whole_frame: bool = False,
    ) -> None:
        self.backbone, self.ckpt, self.method = backbone, ckpt, method
        self.reject, self.classes, self.whole_frame = reject, classes, whole_frame

    @private_randomness()
    @precision("float32")
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from images and their labels; or, with no `y`, from folders of class folders and lists of photos."""
        check_choices(self.reject, self.classes)
        listings = _listings(X, self.classes) if y is None else [_examples(X, y)]
        check_two_classes(classes_of(listings))
        model = open_model(self.backbone or None, self.ckpt, self.method, self.whole_frame)
        self._state = fit(model, read_support(model, listings), self.method).rejecting(self.reject)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This classifier has seen no photos yet. Call fit, or use Classifier.load.")
        return self._state

    @property
    def classes_(self) -> np.ndarray:
        """Sorted; the order of `predict_proba`'s columns."""
        return np.array(self._fitted.support.classes)

    @property
    def assessment_(self) -> dict[str, Any]:
        """What cross-validation on the support set found. `accuracy` and `interval` are in percent, or None."""
        found, classes, names = self._fitted.assessment, self._fitted.support.classes, self._fitted.support.names
        score = found.score
        return {
            "accuracy": score.accuracy if score else None,
            "interval": score.interval if score else None,
            "confused": [(classes[true], classes[taken], n) for true, taken, n in (score.confusions if score else [])],
            "mislabelled": [(names[photo], classes[other], chance) for photo, other, chance in found.suspects],
            "duplicates": [(names[copy], names[original]) for copy, original in found.copies],
            "unchecked": [classes[label] for label in found.unchecked],
        }

    @private_randomness()
    @precision("float32")
    def _of_each(self, images: Any, take: Callable[[Verdict], Any]) -> list[Any]:
        taken = []
        for verdict in self._fitted.judge(as_pictures(images)):
            if isinstance(verdict, DataError):
                raise DataError(f"Cannot read {verdict}. Replace or remove it.")
            taken.append(take(verdict))
        return taken

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities [images, classes]. No image's row depends on another image."""
        return np.array(self._of_each(X, lambda verdict: verdict.probabilities), float).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each image. A rejected one gets `unknown`, or -1 where the classes are numbers."""
        labels = self.classes_
        if self._fitted.rejection:
            labels = np.append(labels, UNKNOWN if labels.dtype.kind == "U" else -1)
        return labels[self._of_each(X, lambda verdict: -1 if verdict.is_rejected else verdict.label)]

    def score_samples(self, X: Any) -> np.ndarray:
        """How familiar each image is, from -1 to 1. `reject` sets a threshold on this."""
        return np.array(self._of_each(X, lambda verdict: float(self._fitted.familiarity(verdict.photo.row[None])[0])))

    def _arguments(self) -> dict[str, Any]:
        """As text and numbers. A Keras model has no name to give."""
        plain = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in self.get_params(deep=False).items()
        }
        return {name: value for name, value in plain.items() if isinstance(value, str | int | float)}

    @private_randomness()
    @precision("float32")
    def save(self, folder: PathLike) -> None:
        """Writes a SavedModel and its model card. An earlier export in `folder` is replaced, and nothing else is."""
        storage.save(self._fitted, export_target(folder, self._inputs()), arguments=self._arguments())

    @private_randomness()
    @precision("float32")
    def save_onnx(self, path: PathLike) -> None:
        """Writes one file for ONNX Runtime. It needs tf2onnx."""
        onnx_target(path, self._inputs()).write(converters.as_onnx(self._fitted))

    @private_randomness()
    @precision("float32")
    def save_tflite(self, path: PathLike) -> None:
        """Writes one file for LiteRT."""
        tflite_target(path, self._inputs()).write(converters.as_tflite(self._fitted))

    def _inputs(self) -> list[PathLike]:
        return [name for name in (self.backbone, self.ckpt) if isinstance(name, str | os.PathLike)]

    def __getstate__(self) -> dict[str, Any]:
        """Graphs cannot be pickled, so a fitted one goes as the arrays of an export."""
        state = dict(super().__getstate__())
        if fitted := state.pop("_state", None):
            with tempfile.TemporaryDirectory() as folder:
                storage.write_arrays(fitted, Path(folder))
                state["_files"] = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        return state

    @private_randomness()
    @precision("float32")
    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("_files", None)
        super().__setstate__(Classifier().get_params() | state)  # an older one lacks the newer arguments
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files or {}).items():
                Path(folder, EXTRAS).mkdir(exist_ok=True)
                Path(folder, EXTRAS, name).write_bytes(content)
            if files:
                self._state = storage.load(Path(folder))[0]

    @classmethod
    @private_randomness()
    @precision("float32")
    def load(cls, folder: PathLike) -> Self:
        """Open what `save` wrote. It needs no network and no other file."""
        fitted, arguments = storage.load(Path(folder).expanduser())
        classifier = cls(**arguments)
        classifier._state = fitted
        return classifier
