"""Renames and transposes the hub's weights for our own forms of ViT, SigLIP and MobileNetV3."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open

Arrays = dict[str, np.ndarray]
_SIGLIP_NAMES = {
    "patch_embedding": "patch_embeddings/projection",
    "position_embedding.weight": "position_embeddings",
    "layers.": "layers_",
    "layer_norm": "norm",
    "head.layernorm": "head.norm2",
    "post_layernorm": "layernorm",
    "self_attn": "attention/attention",
    **{"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "attention_output"},
    ".": "/",
}
_SIGLIP_TEXT_NAMES = {"token_embedding.weight": "token_embeddings", "final_layer_norm": "layernorm"}
_VIT_NAMES = {
    "layer.": "layers_",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "attention.output.dense": "attention.attention.attention_output",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    ".": "/",
}
_NORM_EPSILON = 1e-5


def _read(paths: Sequence[Path], prefix: str = "") -> Arrays:
    arrays: Arrays = {}
    for path in paths:
        with safe_open(path, "np") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            arrays |= {name.removeprefix(prefix): file.get_tensor(name).astype(np.float32) for name in names}
    return dict(sorted(arrays.items()))


def _kernel(weight: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(weight.T if weight.ndim == 2 else weight.transpose(2, 3, 1, 0))


def _renamed(theirs: Arrays, replacements: dict[str, str]) -> Arrays:
    ours = {}
    for name, array in theirs.items():
        for old, new in replacements.items():
            name = name.replace(old, new)
        if "norm" in name:
            name = name.replace("weight", "gamma").replace("bias", "beta")
        ours[name.replace("weight", "kernel")] = _kernel(array) if name.endswith("weight") else array
    return ours


def vit_weights(paths: Sequence[Path]) -> Arrays:
    """Reads a ViT's weights, which have a prefix in a model with a classifier."""
    theirs = _read(paths, "vit.") or _read(paths)
    return _renamed({name: array for name, array in theirs.items() if not name.startswith("pooler.")}, _VIT_NAMES)


def siglip_weights(paths: Sequence[Path]) -> Arrays:
    theirs = _read(paths, "vision_model.")
    for kind in ("weight", "bias"):
        parts = np.split(theirs.pop(f"head.attention.in_proj_{kind}"), 3)
        theirs |= {f"head.attention.{letter}_proj.{kind}": part for letter, part in zip("qkv", parts, strict=True)}
    return _renamed(theirs, _SIGLIP_NAMES)


def siglip_text_weights(paths: Sequence[Path]) -> Arrays:
    return _renamed(_read(paths, "text_model."), _SIGLIP_TEXT_NAMES | _SIGLIP_NAMES)


def _norm_after(conv: str) -> str:
    """Names a convolution's batch norm.

    timm numbers a block's norms in order, and its first block has no convolution before the depthwise one.
    """
    block, _, kind = conv.rpartition(".")
    order = ("conv_dw", "conv_pw") if block == "blocks.0.0" else ("conv_pw", "conv_dw", "conv_pwl")
    return f"{block}.bn{order.index(kind) + 1 if kind in order else 1}".lstrip(".")


def mobilenet_weights(paths: Sequence[Path]) -> Arrays:
    theirs, ours = _read(paths), {}
    for conv in (name.removesuffix(".weight") for name in theirs if re.search(r"conv\w*\.weight$", name)):
        kernel, bias = _kernel(theirs[f"{conv}.weight"]), theirs.get(f"{conv}.bias")
        if bias is None:
            gain, offset, mean, variance = (
                theirs[f"{_norm_after(conv)}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
            )
            scale = gain / np.sqrt(variance + _NORM_EPSILON)
            kernel, bias = kernel * scale, offset - mean * scale
        ours[f"{conv}/kernel"] = np.ascontiguousarray(kernel.swapaxes(2, 3)) if conv.endswith("dw") else kernel
        ours[f"{conv}/bias"] = bias
    return ours
