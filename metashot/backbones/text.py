"""Class names as vectors, by the text tower of a public SigLIP. It is converted once, and then kept in our cache."""

import json
import string
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from filelock import FileLock

from metashot.backbones.backbone import Backbone
from metashot.backbones.conversion import siglip_text_weights
from metashot.backbones.public import ACCURATE, PREFIX, download, weight_files
from metashot.models.backbones.hub import SIGLIP
from metashot.models.backbones.transformer import siglip_text
from metashot.models.ops.products import precision
from metashot.utils.cache import FEATURES_VERSION, cache_root, writing_to_cache
from metashot.utils.console import waiting
from metashot.utils.errors import UserError
from metashot.utils.files import read_archive, write_archive
from metashot.utils.reuse import cache_key

_VOCABULARY = "spiece.model"
_TEXTS_AT_ONCE = 16


def check_has_text_tower(backbone: Backbone | None, asker: object) -> None:
    if not (backbone and backbone.architecture["name"] == SIGLIP and backbone.history.name.startswith(PREFIX)):
        lack = f"{backbone.history.name} has no text tower" if backbone else "there is no backbone here to read them"
        raise UserError(f"{asker} takes the classes' names, and {lack}. Use a SigLIP, such as {ACCURATE}.")


def _convert(name: str, revision: str, path: Path) -> None:
    print(f"Downloading the text tower of {name}, once", file=sys.stderr, flush=True)
    stated = json.loads((download(name, revision, "config.json") / "config.json").read_bytes())["text_config"]
    sizes = {"num_layers": stated.get("num_hidden_layers", 12), "num_heads": stated.get("num_attention_heads", 12)}
    vocabulary = np.fromfile(download(name, revision, _VOCABULARY) / _VOCABULARY, np.uint8)
    write_archive(path, sizes, {**siglip_text_weights(weight_files(name, revision)), "vocabulary": vocabulary})


def _tower(name: str, revision: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    path = cache_root() / "backbones" / f"{quote(name.removeprefix(PREFIX), safe='')}@{revision}.text.npz"
    if not path.exists():
        with writing_to_cache(), FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _convert(name, revision, path)
    return read_archive(path)


def tokens_of(texts: Sequence[str], vocabulary: bytes, length: int) -> np.ndarray:
    """Tokenises as SigLIP was trained: in lower case, without punctuation, and filled up with the end token."""
    import sentencepiece

    tokeniser = sentencepiece.SentencePieceProcessor(model_proto=vocabulary)
    tokens = np.full((len(texts), length), tokeniser.eos_id())
    for row, text in zip(tokens, texts, strict=True):
        words = text.lower().translate(str.maketrans("", "", string.punctuation)).split()
        pieces = tokeniser.encode(" ".join(words))[: length - 1]
        row[: len(pieces)] = pieces
    return tokens


def _computed(name: str, revision: str, texts: Sequence[str]) -> np.ndarray:
    sizes, weights = _tower(name, revision)
    tokens = tokens_of(texts, weights["vocabulary"].tobytes(), len(weights["embeddings/position_embeddings"]))
    with waiting(f"Reading {len(texts):,} names"), precision("float32"):
        batches = (tokens[first : first + _TEXTS_AT_ONCE] for first in range(0, len(tokens), _TEXTS_AT_ONCE))
        vectors = np.concatenate([siglip_text(weights, batch, sizes).numpy() for batch in batches])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def text_vectors(backbone: Backbone, texts: Sequence[str]) -> np.ndarray:
    """Returns a unit vector [texts,d] for each text, in the space of the backbone's features."""
    name, revision = backbone.history.name, backbone.history.revision
    key = cache_key(version=FEATURES_VERSION, name=name, revision=revision, texts=list(texts))
    path = cache_root() / "names" / f"{key}.npz"
    if not path.exists():
        vectors = _computed(name, revision, texts)
        with writing_to_cache():
            write_archive(path, {}, {"vectors": vectors})
    return read_archive(path)[1]["vectors"]
