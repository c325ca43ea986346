"""Our features of each public backbone beside its PyTorch original's, from the same image files.

Needs `pip install torch torchvision timm transformers`.
"""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from absl import app, flags
from PIL import Image

from metashot.backbones.public import CHECKED, PREFIX, public_backbone
from metashot.data.pixels.decoding import Picture, decode
from metashot.data.walking import files_under
from metashot.utils import environment
from metashot.utils.files import is_named_as_image, write_json

IMAGES = flags.DEFINE_string("images", None, "A folder of image files; the first 16 are used.", required=True)
JSON = flags.DEFINE_string("json", None, "Write the figures here.")
REQUIRED = 0.999
SIZES = (224, 112)


def original(name: str, size: int) -> Callable[[Image.Image], np.ndarray]:
    """Builds the PyTorch original behind its own library's preprocessing, by Pillow, with only the size changed."""
    if name.startswith("timm/"):
        model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(
            **timm.data.resolve_data_config({"input_size": (3, size, size)}, model=model)
        )
        return lambda image: model(transform(image)[None])[0].numpy()
    square = {"height": size, "width": size}
    if "/vit-" in name:
        model = transformers.ViTModel.from_pretrained(name, add_pooling_layer=False, use_kernels=False).eval()
        squeeze = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", size=square)
        return lambda image: model(**squeeze(image, return_tensors="pt"), interpolate_pos_encoding=True)[0][
            0, 0
        ].numpy()
    if "siglip" in name:
        model = transformers.SiglipVisionModel.from_pretrained(name, use_kernels=False).eval()
        squeeze = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", size=square)
        return lambda image: model(**squeeze(image, return_tensors="pt"), interpolate_pos_encoding=True)[1][0].numpy()
    model = transformers.AutoModel.from_pretrained(name, use_kernels=False).eval()
    sizes = {"size": {"shortest_edge": size * 8 // 7}, "crop_size": square}
    process = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **sizes)
    return lambda image: model(**process(image, return_tensors="pt")).pooler_output[0].numpy()


def main(_: list[str]) -> None:
    torch.set_grad_enabled(False)
    paths = list(
        islice((Path(file.path) for file in files_under(Path(IMAGES.value)) if is_named_as_image(file.name)), 16)
    )
    print(f"The lowest cosine over {len(paths)} images; {REQUIRED} is required.\n")
    print("| backbone | revision | pixels | cosine |\n|---|---|---|---|")
    measured: list[dict[str, Any]] = []
    for name in (name.removeprefix(PREFIX) for name in CHECKED):
        for size in SIZES:
            backbone, theirs = public_backbone(PREFIX + name).at_size(size), original(name, size)
            ours = backbone(np.array([decode(Picture(str(path), path), backbone.pixels) for path in paths]))
            expected = np.array([theirs(Image.open(path).convert("RGB")) for path in paths])
            cosine = float(torch.cosine_similarity(torch.tensor(ours).double(), torch.tensor(expected).double()).min())
            measured.append({"backbone": name, "revision": backbone.history.revision, "size": size, "cosine": cosine})
            print(f"| {name} | {backbone.history.revision[:7]} | {size} | {cosine:.6f} |", flush=True)
    if JSON.value:
        content = {"format_version": 1, "images": len(paths), "measured": measured, **environment.describe()}
        write_json(Path(JSON.value), content)
    if not all(row["cosine"] >= REQUIRED for row in measured):
        raise SystemExit("A backbone does not match its original.")


if __name__ == "__main__":
    app.run(main)
