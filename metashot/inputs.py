"""From a run's settings to its data: finding it, and putting it through the backbone if there is one."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from metashot.configs.image_settings import PretrainSettings, RamlSettings
from metashot.configs.presets import papers_backbone
from metashot.configs.settings import RunSettings
from metashot.data.catalogue import image_set_in, load_dataset
from metashot.data.labelled import Dataset
from metashot.data.locations import default_data_root
from metashot.errors import UserError

if TYPE_CHECKING:  # `prepare` needs no TensorFlow unless there is a backbone
    from metashot.backbones.backbone import Backbone


class Inputs(NamedTuple):
    dataset: Dataset
    root: Path
    backbone: "Backbone | None" = None


def data_root(data_dir: str | os.PathLike[str] | None) -> tuple[Path, bool]:
    """And whether a missing data set is downloaded there on first use."""
    root = Path(data_dir).expanduser().absolute() if data_dir else default_data_root()
    return root, root == default_data_root()


def _load(name: str, data_dir: str | os.PathLike[str] | None, download_anywhere: bool, **options: int) -> Inputs:
    if name == "folder" and not data_dir:
        raise UserError("--data_dir is missing. Name the folder that holds your class folders.")
    root, downloads = data_root(data_dir)
    return Inputs(load_dataset(name, root, download_anywhere or downloads, **options), root)


def usual_size(dataset: str) -> int:
    return 28 if dataset == "omniglot" else 84


def _size_that_names_images(dataset: str, backbone: "Backbone") -> int:
    """A backbone reads the source files itself. This copy only orders and fingerprints them, as it does for AML."""
    return backbone.pixels.size if dataset == "glyphs" else usual_size(dataset)


def _backbone(preset: str, settings: RamlSettings, run_folder: Path | None) -> "Backbone":
    from metashot.backbones.backbone import FILE_NAME, Backbone
    from metashot.backbones.naming import open_backbone

    if run_folder and (run_folder / FILE_NAME).exists():
        return Backbone.load(run_folder / FILE_NAME)
    if not settings.backbone:
        maker = {"glyphs": "conv4_glyphs", "folder": "conv4_folder"}.get(settings.dataset, papers_backbone(preset))
        raise UserError(
            f"RAML needs a backbone. Make one with `python pretrain_representation.py --config={maker}`"
            f"{' (conv4_mini suits a CPU)' * maker.startswith('resnet')}, then add --set=backbone=runs/{maker}. "
            "Or use a public one, which has seen ImageNet: --set=backbone=hf://timm/resnet50.a1_in1k"
        )
    return open_backbone(settings.backbone).at_size(settings.image_size)


def load_inputs(
    preset: str,
    settings: RunSettings,
    data_dir: str | os.PathLike[str] | None,
    run_folder: Path | None = None,
    download_anywhere: bool = False,
) -> Inputs:
    """`run_folder` is that of a run that has begun, whose own copy of its backbone comes first."""
    if isinstance(settings, RamlSettings):
        from metashot.data.sampling import TaskShape, check_possible

        backbone = _backbone(preset, settings, run_folder)
        options = settings.data_options | {"image_size": _size_that_names_images(settings.dataset, backbone)}
        images, root, _ = _load(settings.dataset, data_dir, download_anywhere, **options)
        for split in ("train", "val"):  # before the embedding, which may take hours
            check_possible(images.splits[split], TaskShape(*settings.training_shape))
        return Inputs(backbone.embed(images), root, backbone)
    dataset, root, _ = _load(settings.dataset, data_dir, download_anywhere, **settings.data_options)
    if isinstance(settings, PretrainSettings):
        splits = {name: split for name, split in dataset.splits.items() if name != "test"}
        dataset = replace(dataset, splits=splits, lists_classes=True)
    return Inputs(dataset, root)


def attachments(inputs: Inputs) -> dict[str, Callable[[Path], None]]:
    """What a run folder needs to see pixels later: the backbone under its features, if that is at hand."""
    from metashot.backbones.backbone import FILE_NAME, Backbone

    if inputs.backbone:
        return {FILE_NAME: inputs.backbone.save}
    folder = inputs.dataset.folder
    if folder and (folder / FILE_NAME).is_file():
        return {FILE_NAME: lambda path: Backbone.load(folder / FILE_NAME).save(path)}
    return {}


def images_to_embed(images: str, backbone: "Backbone", split_seed: int) -> Dataset:
    """`images` is one data set's own folder, or `glyphs`."""
    folder = Path(images).expanduser()
    if images != "glyphs" and not folder.is_dir():
        raise UserError(f"--images: {folder} is not a folder. Name one that holds class folders, or glyphs.")
    name = image_set_in(folder) if folder.is_dir() else "glyphs"
    size = _size_that_names_images(name, backbone)
    return load_dataset(name, folder.absolute(), image_size=size, split_seed=split_seed)
