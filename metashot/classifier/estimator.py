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
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from metashot.classifier.export import converters, mediapipe, storage
from metashot.classifier.export.targets import (
    EXTRAS,
    check_can_quantize_onnx,
    export_target,
    mediapipe_target,
    onnx_target,
    tflite_target,
)
from metashot.classifier.fit.estimate import Judged
from metashot.classifier.fit.fitted import Fitted, Verdict, fit
from metashot.classifier.fit.model import open_model
from metashot.classifier.fit.support import read_support
from metashot.classifier.photos.arrays import as_pictures
from metashot.classifier.photos.listings import (
    UNKNOWN,
    UNSURE,
    ListingOptions,
    check_choices,
    check_columns_were_used,
    check_two_classes,
    classes_of,
    read_sources,
)
from metashot.data.lists.list_tables import Columns
from metashot.data.lists.photo_folders import Listing, unlabelled_photos
from metashot.data.names import in_one_spelling
from metashot.models.ops.products import precision
from metashot.runs import upgrade
from metashot.utils.errors import DataError, UserError
from metashot.utils.files import is_named_as_image
from metashot.utils.outputs import PathLike
from metashot.utils.randomness import private_randomness


def _listings(sources: Any, reading: ListingOptions) -> list[Listing]:
    named = sources if isinstance(sources, list | tuple) else [sources]
    if not all(isinstance(name, str | os.PathLike) and not is_named_as_image(os.fspath(name)) for name in named):
        raise UserError("The labels are missing. Give one for each image, or a folder of class folders.")
    listings = read_sources([Path(name).expanduser() for name in named], [], reading)
    check_columns_were_used(listings, reading)
    for note in (note for listing in listings for note in listing.notes):
        warnings.warn(note, stacklevel=5)
    return listings


def _examples(images: Any, labels: Any) -> Listing:
    pictures, labels = as_pictures(images), np.array(np.asarray(labels).tolist())
    if labels.shape[1:] == (1,):
        labels = column_or_1d(labels, warn=True)
    if labels.shape != (len(pictures),):
        raise UserError(f"There are {len(pictures)} images, but labels of shape {labels.shape}. Give one for each.")
    if labels.dtype.kind not in "biufU" or (labels != labels).any():
        raise UserError("A label is missing, or neither text nor a number. Give text or a number for each image.")
    if labels.dtype.kind == "f":
        check_classification_targets(labels)
    return Listing(pictures, in_one_spelling(labels.tolist()) if labels.dtype.kind == "U" else labels.tolist(), [])


def _place_of_label(verdict: Verdict) -> int:
    if verdict.is_rejected:
        return -1
    return -2 if verdict.is_unsure else verdict.label


class Classifier(ClassifierMixin, BaseEstimator):
    """Labels images after seeing a few of each class. Images are paths, PIL images or arrays.

    Args:
        backbone: The network whose features the head works on. The default is a public one, downloaded once.
        ckpt: A meta-trained run to adapt, in the place of a backbone and a head.
        method: An inductive head. By default the support's size chooses one.
        reject: The share of the known classes' images that may be lost, so that others are called `unknown`.
        classes: `"top"` or `"leaves"`: which folders are the classes.
        whole_frame: Whether the backbone sees the whole image. If not, most see only its centre, in half the time.
        min_probability: Below this, an image is called `unsure`.
        path_column: The header of a list's column of photos, where that is not plain.
        label_column: That of its labels; or `"folder"`, for the folders that the photos lie in.
        use_names: Whether the classes' names count too. The default backbone is then SigLIP.
        class_names: A CSV or text file of each class and its words, where its name will not do.

    Example:
        classifier = metashot.Classifier().fit("photos")
        print(classifier.predict(["new/a.jpg", "new/b.jpg"]))
    """

    def __init__(
        self,
        *,
        backbone: PathLike | None = None,
        ckpt: PathLike | None = None,
        method: str | None = None,
        reject: float = 0.0,
        classes: str = "top",
        whole_frame: bool = True,
        min_probability: float = 0.0,
        path_column: str = "",
        label_column: str = "",
        use_names: bool = False,
        class_names: PathLike | None = None,
    ) -> None:
        self.backbone = backbone
        self.ckpt = ckpt
        self.method = method
        self.reject = reject
        self.classes = classes
        self.whole_frame = whole_frame
        self.min_probability = min_probability
        self.path_column = path_column
        self.label_column = label_column
        self.use_names = use_names
        self.class_names = class_names

    @private_randomness()
    @precision("float32")
    def fit(self, X: Any, y: Any = None, known: Any = None) -> Self:
        """Learns from images and their labels; or, with no `y`, from folders of class folders and lists of photos.

        `known` is a folder or a list of images from where it will work, on which `reject` sets its threshold.
        """
        if known is not None and not self.reject:
            raise UserError("`known` sets the threshold of rejection, and there is none. Give reject=0.05.")
        check_choices(self.reject, self.classes, self.min_probability)
        reading = ListingOptions(self.classes, Columns(self.path_column, self.label_column))
        listings = _listings(X, reading) if y is None else [_examples(X, y)]
        check_two_classes(classes_of(listings))
        model = open_model(self.backbone or None, self.ckpt, self.method, self.whole_frame, self.use_names)
        model = model.with_words(self.class_names, classes_of(listings)).for_photos(listings)
        fitted = fit(model, read_support(model, listings, alter=self.reject > 0 and known is None), self.method)
        if isinstance(known, str | os.PathLike):
            fitted = fitted.knowing(unlabelled_photos(Path(known).expanduser()).pictures)
        elif known is not None:
            fitted = fitted.knowing(as_pictures(known))
        self._state = fitted.rejecting(self.reject).unsure_below(self.min_probability)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This classifier has seen no photos yet. Call fit, or use Classifier.load.")
        return self._state

    @property
    def classes_(self) -> np.ndarray:
        """The sorted classes, in the order of `predict_proba`'s columns."""
        return np.array(self._fitted.support.classes)

    @property
    def assessment_(self) -> dict[str, Any]:
        """What cross-validation says of images like the support: `accuracy` and `interval` are percentages or None."""
        found, classes, names = self._fitted.assessment, self._fitted.support.classes, self._fitted.support.names
        score = self._fitted.held_out_score
        return {
            "accuracy": score.accuracy if score else None,
            "interval": score.interval if score else None,
            "confused": [(classes[true], classes[taken], n) for true, taken, n in (score.confusions if score else [])],
            "mislabelled": [(names[photo], classes[other], chance) for photo, other, chance in self._fitted.suspects],
            "duplicates": [(names[copy], names[original]) for copy, original in self._fitted.repeats],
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
        """Returns calibrated probabilities [images, classes]. No image's row depends on another image."""
        rows = np.array(self._of_each(X, lambda verdict: verdict.probabilities), float).reshape(-1, len(self.classes_))
        return rows / rows.sum(1, keepdims=True)  # float32's sums are too far from 1 for scikit-learn

    def predict(self, X: Any) -> np.ndarray:
        """Returns the likeliest class of each image; or `unknown` or `unsure`, which among numbers are -1 and -2."""
        labels = self.classes_
        if self._fitted.rejection or self._fitted.min_probability:
            labels = np.append(labels, [UNSURE, UNKNOWN] if labels.dtype.kind == "U" else [-2, -1])
        return labels[self._of_each(X, _place_of_label)]

    def estimate(self, X: Any) -> dict[str, Any] | None:
        """Returns the `accuracy` to expect on these images, from `low` to `high`, in percent.

        Too few photos give None.
        """
        judged = self._of_each(X, lambda one: Judged(one.probability, not one.refusal))
        estimate = self._fitted.estimate(judged)
        return estimate._asdict() if estimate else None

    def score_samples(self, X: Any) -> np.ndarray:
        """Says how familiar each image is, as a cosine. `reject` sets a threshold on this."""
        return np.array(self._of_each(X, lambda verdict: float(self._fitted.familiarity(verdict.photo.row[None])[0])))

    def _arguments(self) -> dict[str, Any]:
        """Lists its arguments as text and numbers. A Keras model has no name to give."""
        plain = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in self.get_params(deep=False).items()
        }
        return {name: value for name, value in plain.items() if isinstance(value, str | int | float)}

    @private_randomness()
    @precision("float32")
    def save(self, folder: PathLike, keep_photos: bool = False) -> None:
        """Writes a SavedModel and its model card; with `keep_photos`, also the support's thumbnails and paths."""
        storage.save(self._fitted, export_target(folder, self._inputs()), keep_photos, arguments=self._arguments())

    @private_randomness()
    @precision("float32")
    def save_onnx(self, path: PathLike, int8: bool = False) -> None:
        """Writes one file for ONNX Runtime; with `int8`, one of 8-bit weights. It needs `metashot[onnx]`."""
        if int8:
            check_can_quantize_onnx()
        onnx_target(path, self._inputs()).write(converters.as_onnx(self._fitted, int8))

    @private_randomness()
    @precision("float32")
    def save_tflite(self, path: PathLike, int8: bool = False) -> None:
        """Writes one file for LiteRT; with `int8`, one of 8-bit weights."""
        tflite_target(path, self._inputs()).write(converters.as_tflite(self._fitted, int8))

    @private_randomness()
    @precision("float32")
    def save_mediapipe(self, path: PathLike) -> None:
        """Writes one file for MediaPipe's `ImageClassifier`."""
        mediapipe_target(path, self._inputs()).write(mediapipe.as_mediapipe(self._fitted))

    def _inputs(self) -> list[PathLike]:
        return [name for name in (self.backbone, self.ckpt) if isinstance(name, str | os.PathLike)]

    def __getstate__(self) -> dict[str, Any]:
        """Pickles a fitted classifier as the arrays of an export, since graphs cannot be pickled."""
        state = dict(super().__getstate__())
        if fitted := state.pop("_state", None):
            with tempfile.TemporaryDirectory() as folder:
                storage.write_arrays(fitted, Path(folder), keep_photos=True, arguments={})
                state["_files"] = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        return state

    @private_randomness()
    @precision("float32")
    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("_files", None)
        super().__setstate__(upgrade.pickled_arguments(state, Classifier().get_params()))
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
        """Opens what `save` wrote. It needs no network and no other file."""
        fitted, arguments = storage.load(Path(folder).expanduser())
        classifier = cls(**arguments)
        classifier._state = fitted
        return classifier
