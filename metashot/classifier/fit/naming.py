"""The classes' names, as a classifier that uses them keeps them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from metashot.backbones.backbone import Backbone
from metashot.backbones.text import text_vectors
from metashot.data.class_words import USUAL_PROMPT, read_class_words, texts_of


@dataclass(frozen=True, eq=False)
class Naming:
    words: Mapping[str, str] = field(default_factory=dict)  # a user's own, for some of the classes
    texts: Sequence[str] = ()  # of each class
    vectors: np.ndarray | None = None  # [classes,d]

    def with_words(self, file: Path | None, classes: Sequence[str]) -> "Naming":
        """Adds those of a file, and refuses classes that still have none."""
        words = {**self.words, **(read_class_words(file, classes) if file else {})}
        texts_of(classes, words, USUAL_PROMPT)
        return replace(self, words=words)

    def of_classes(self, backbone: Backbone, classes: Sequence[str]) -> "Naming":
        """Gives each class its vector. The text tower is needed only if the classes have changed."""
        texts = texts_of(classes, self.words, USUAL_PROMPT)
        return self if texts == list(self.texts) else replace(self, texts=texts, vectors=text_vectors(backbone, texts))
