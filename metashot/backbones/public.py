"""Public backbones from the Hugging Face hub, converted once and then kept in our cache.

keras-hub's own preprocessing is not its originals', so that is read from each model's files.
"""

import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from filelock import FileLock
from PIL import Image

from metashot.backbones.backbone import Backbone, History
from metashot.backbones.conversion import mobilenet_weights, siglip_weights, vit_weights
from metashot.data.benchmarks import standard_classes
from metashot.data.pixels.decoding import Crop, PixelFormat
from metashot.models.backbones.hub import ARGUMENTS, DINOV2, MOBILENET, RESNET, SIGLIP, VIT, weights_of
from metashot.utils.cache import cache_root, writing_to_cache
from metashot.utils.errors import UserError
from metashot.utils.randomness import private_randomness

PREFIX = "hf://"
_WEIGHTS = "model.safetensors"  # other weight files can run code
_SHARDS = f"{_WEIGHTS}.index.json"
DEFAULT = f"{PREFIX}facebook/dinov2-small"
ACCURATE, SMALL = f"{PREFIX}google/siglip-base-patch16-224", f"{PREFIX}timm/mobilenetv3_large_100.ra_in1k"
_OTHERS = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224")
CHECKED = (DEFAULT, ACCURATE, SMALL, *(PREFIX + name for name in _OTHERS))
_SUPPORTED = f"ViT, DINOv2, SigLIP, and timm's ResNets and MobileNetV3-Large work, such as {', '.join(CHECKED)}."
_CONVERTERS = {SIGLIP: siglip_weights, VIT: vit_weights, MOBILENET: mobilenet_weights}


class _MissingFile(UserError):
    pass


class _Recipe(NamedTuple):
    architecture: dict[str, Any]
    pixels: PixelFormat
    mean: list[float]
    std: list[float]
    trained_on: list[str] | None


def _timm(architecture: str, config: Mapping[str, Any]) -> _Recipe:
    stated = config["pretrained_cfg"]
    pixels = PixelFormat(stated["input_size"][-1], 3, crop=Crop(stated["crop_pct"], stated["interpolation"], True))
    # A longer tag, such as fb_swsl_ig1b_ft_in1k, names more data than ImageNet-1k.
    only_imagenet = re.fullmatch(r"[a-z0-9]+_in1k", stated.get("tag", ""))
    trained_on = standard_classes("ImageNet", "train") if only_imagenet else None
    return _Recipe({"name": architecture}, pixels, stated["mean"], stated["std"], trained_on)


def _side(stated: int | Mapping[str, int], key: str) -> int:
    """Reads an image's side, which older configurations give as a bare number."""
    return stated if isinstance(stated, int) else stated[key]


def _dinov2(stated: Mapping[str, Any]) -> _Recipe:
    size = _side(stated["crop_size"], "height")
    crop = Crop(size / _side(stated["size"], "shortest_edge"), Image.Resampling(stated["resample"]).name.lower(), False)
    return _Recipe({"name": DINOV2}, PixelFormat(size, 3, crop=crop), stated["image_mean"], stated["image_std"], None)


def _siglip(tower: Mapping[str, Any], stated: Mapping[str, Any]) -> _Recipe:
    """Reads SigLIP's sizes. A configuration leaves out what equals the base model's."""
    sizes = {"num_layers": tower.get("num_hidden_layers", 12), "num_heads": tower.get("num_attention_heads", 12)}
    pixels = PixelFormat(
        _side(stated["size"], "height"), 3, crop=Crop(None, Image.Resampling(stated["resample"]).name.lower())
    )
    return _Recipe({"name": SIGLIP, **sizes}, pixels, stated["image_mean"], stated["image_std"], None)


def _vit(config: Mapping[str, Any], stated: Mapping[str, Any]) -> _Recipe:
    sizes = {"num_layers": config["num_hidden_layers"], "num_heads": config["num_attention_heads"]}
    resampling = Image.Resampling(stated.get("resample", Image.Resampling.BILINEAR))
    pixels = PixelFormat(_side(stated["size"], "height"), 3, crop=Crop(None, resampling.name.lower()))
    architecture = {"name": VIT, **sizes, "epsilon": config["layer_norm_eps"]}
    return _Recipe(architecture, pixels, stated["image_mean"], stated["image_std"], None)


def _preprocessor(name: str, folder: Path) -> dict[str, Any]:
    return json.loads(
        (download(name, folder.name, "preprocessor_config.json") / "preprocessor_config.json").read_bytes()
    )


def _recipe(name: str, folder: Path) -> _Recipe:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if "class_name" not in config:  # which would make keras-hub build whatever the file names
            if re.fullmatch(r"resnet(18|26|34|50|101|152)", config.get("architecture", "")):
                return _timm(RESNET, config)
            if config.get("architecture") == MOBILENET:
                return _timm(MOBILENET, config)
            if config.get("model_type") == "siglip":
                return _siglip(config["vision_config"], _preprocessor(name, folder))
            if config.get("model_type") == "vit" and config["hidden_act"] == "gelu" and config.get("qkv_bias", True):
                return _vit(config, _preprocessor(name, folder))
            if config.get("model_type") == "dinov2":
                return _dinov2(_preprocessor(name, folder))
    except (FileNotFoundError, KeyError, ValueError) as error:
        raise UserError(f"{name} does not state its architecture and preprocessing ({error}). {_SUPPORTED}") from None
    raise UserError(f"{name} is of an architecture that metashot does not read. {_SUPPORTED}")


def _causes(error: BaseException | None) -> str:
    """Words all the causes of an error.

    The hub's library hides a refusal or a proxy's fault behind its own advice about the connection.
    """
    causes: list[str] = []
    while error and len(causes) < 4:
        causes.append(" ".join(str(error).split())[:400].rstrip("."))
        error = error.__cause__
    return "; because: ".join(dict.fromkeys(filter(None, causes)))


def download(name: str, revision: str | None, file: str) -> Path:
    """Downloads one file, into a folder that is named after the commit."""
    import huggingface_hub

    try:
        repository = name.removeprefix(PREFIX).partition("@")[0]
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision)).parent
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        raise _MissingFile(f"{name} has no {file}, which metashot needs. {_SUPPORTED}") from None
    except Exception as error:  # it passes on those of its HTTP and transfer libraries
        raise UserError(
            f"Could not download {name} ({_causes(error)}). Check the name and the network. "
            f"To work offline, copy {cache_root() / 'backbones'} from a machine that has used it."
        ) from None


def weight_files(name: str, revision: str) -> list[Path]:
    """Returns one file, or the shards that an index lists."""
    with suppress(_MissingFile):
        return [download(name, revision, _WEIGHTS) / _WEIGHTS]
    try:
        index = download(name, revision, _SHARDS) / _SHARDS
    except _MissingFile:
        raise UserError(
            f"{name} has no {_WEIGHTS}. Weights in a .bin file can run code, so metashot does not open them. "
            f"Name a revision that has the safe form, as in {name.partition('@')[0]}@refs/pr/1."
        ) from None
    shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return [download(name, revision, shard) / shard for shard in shards]


@private_randomness()
def _convert(name: str) -> Backbone:
    print(f"Downloading {name}, once", file=sys.stderr, flush=True)
    folder = download(name, name.partition("@")[2] or None, "config.json")
    recipe = _recipe(name, folder)
    files = weight_files(name, folder.name)
    architecture, kind = recipe.architecture, recipe.architecture["name"]
    if kind in ARGUMENTS:
        import keras_hub

        model = getattr(keras_hub.models, kind).from_preset(str(folder))
        architecture |= {argument: model.get_config()[argument] for argument in ARGUMENTS[kind]}
        weights = weights_of(model)
    else:
        weights = _CONVERTERS[kind](files)
    history = History(name.partition("@")[0], folder.name, recipe.trained_on)
    return Backbone(architecture | {"mean": recipe.mean, "std": recipe.std}, recipe.pixels, history, weights)


def public_backbone(name: str) -> Backbone:
    """Opens a public model. `name` is hf://OWNER/MODEL, with @REVISION if wanted. Once cached, it uses no network."""
    path = cache_root() / "backbones" / f"{quote(name.removeprefix(PREFIX), safe='@')}.npz"
    if not path.exists():
        with writing_to_cache(), FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _convert(name).save(path)
    return Backbone.load(path)
