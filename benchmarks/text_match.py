"""Our SigLIP text features beside those of transformers. It fails unless every cosine is at least 0.999.

It needs a Python with torch, transformers and sentencepiece, which may be another than this one.
"""

import json
import subprocess
import sys

import numpy as np
from absl import app, flags

from benchmarks.rows import record
from metashot.backbones.public import ACCURATE, PREFIX, public_backbone
from metashot.backbones.text import text_vectors

PYTHON = flags.DEFINE_string("python", sys.executable, "The Python that has transformers.")
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
_TEXTS = [
    *("a photo of cat.", "A PHOTO OF A Granny-Smith APPLE", "a photo of crème brûlée.", "Füchse, Ångström & Żubr"),
    *(
        "cre\u0300me, decomposed",
        "狐 and ｆｕｌｌ width",
        "  spaces \t and\nlines ",
        "St. John's wort (3.5%)",
        "İstanbul STRAßE",
    ),
    "a photo of " + "very long striped " * 40,
]
_THEIRS = """
import json, sys, torch, transformers
tokeniser = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
tokens = tokeniser(json.load(sys.stdin), padding="max_length", truncation=True, return_tensors="pt")
with torch.no_grad():
    print(transformers.SiglipTextModel.from_pretrained(sys.argv[1])(**tokens).pooler_output.tolist())
"""


def main(_: list[str]) -> None:
    command = [PYTHON.value, "-c", _THEIRS, ACCURATE.removeprefix(PREFIX)]
    theirs = np.array(json.loads(subprocess.check_output(command, input=json.dumps(_TEXTS), text=True)))
    cosines = np.sum(text_vectors(public_backbone(ACCURATE), _TEXTS) * theirs, 1) / np.linalg.norm(theirs, axis=1)
    rows = ({"text": text[:40], "cosine": float(cosine)} for text, cosine in zip(_TEXTS, cosines, strict=True))
    record(rows, JSON.value, backbone=ACCURATE)
    if cosines.min() < 0.999:
        raise SystemExit("The text features differ.")


if __name__ == "__main__":
    app.run(main)
