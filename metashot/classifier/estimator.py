"""The public classifier, in scikit-learn's manner."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from metashot.classifier import storage
from metashot.classifier.fitted import Fitted, read_support
from metashot.classifier.folders import labelled_photos
from metashot.classifier.model import open_model
from metashot.classifier.photos import as_pictures
from metashot.classifier.targets import EXTRAS, export_target
from metashot.data.errors import DataError
from metashot.data.images.decoding import Picture
from metashot.data.names import in_one_spelling
from metashot.errors import UserError
from metashot.models.products import precision
from metashot.outputs import PathLike
from metashot.randomness import private_randomness


def _examples(images: Any, labels: Any) -> tuple[list[Picture], np.ndarray]:
    if labels is None:
        if not isinstance(images, str | os.PathLike):
            raise UserError("The labels are missing. Give one for each image, or a folder of class folders.")
        pictures, labels, notes = labelled_photos(Path(images).expanduser())
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return pictures, np.array(labels)
    pictures, labels = as_pictures(images), np.array(np.asarray(labels).tolist())
    if labels.shape != (len(pictures),):
        raise UserError(f"There are {len(pictures)} images, but labels of shape {labels.shape}. Give one for each.")
    if labels.dtype.kind not in "biufU" or (labels != labels).any():
        raise UserError("A label is missing, or neither text nor a number. Give text or a number for each image.")
    return pictures, np.array(in_one_spelling(labels.tolist())) if labels.dtype.kind == "U" else labels


class Classifier(ClassifierMixin, BaseEstimator):
    """Labels images after seeing a few of each class. Images are paths, PIL images or arrays.

    It fits the head `method` on the features of `backbone`, which by default is a public one that is downloaded
    once. Or it adapts the meta-trained run `ckpt`.
    """

    def __init__(
        self, *, backbone: PathLike | None = None, ckpt: PathLike | None = None, method: str | None = None
    ) -> None:
        self.method = method
        self.backbone = backbone
        self.ckpt = ckpt

    @private_randomness()
    @precision("float32")
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from images and their labels; or, with no `y`, from a folder of class folders."""
        pictures, labels = _examples(X, y)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            found = f"only one class, {classes[0]}" if len(classes) else "no images"
            raise DataError(f"The support has {found}. Telling classes apart takes two: add photos of another.")
        model = open_model(self.backbone or None, self.ckpt, self.method)
        self._state = Fitted(model, read_support(model, pictures, classes.tolist(), numbers))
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
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities [images, classes]. No image's row depends on another image."""
        pictures = as_pictures(X)
        probabilities = np.zeros((len(pictures), len(self.classes_)))
        for row, verdict in enumerate(self._fitted.judge(pictures)):
            if isinstance(verdict, DataError):
                raise DataError(f"Cannot read {verdict}. Replace or remove it.")
            probabilities[row] = verdict.probabilities
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each image."""
        return self.classes_[self.predict_proba(X).argmax(1)]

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
        inputs = [name for name in (self.backbone, self.ckpt) if isinstance(name, str | os.PathLike)]
        storage.save(self._fitted, export_target(folder, inputs), arguments=self._arguments())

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
        super().__setstate__(state)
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
