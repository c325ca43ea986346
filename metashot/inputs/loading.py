"""Loads all that a run with some settings trains on."""

from metashot.data.spec import DataSpec
from metashot.inputs.reading import Inputs, training_inputs
from metashot.presets.settings import RunSettings, Settings
from metashot.utils.errors import UserError
from metashot.utils.flags import Change


def check_backbone_fits_data(settings: RunSettings) -> None:
    if not isinstance(settings, Settings):
        return
    if settings.backbone and not settings.source.holds_images:
        raise UserError(
            f"{settings.dataset} holds features, which need no backbone. Give the setting backbone an empty value."
        )
    if settings.source.holds_images and not settings.backbone:
        raise UserError(
            f"{settings.method} needs a backbone to turn images into features. Add {Change('backbone', 'NAME')}, where "
            "NAME is trained://resnet_imagenet900 for ours; hf://timm/resnet50.a1_in1k for a public one, which has "
            "seen ImageNet; or a run such as that of `pretrain_representation.py --config=resnet50_imagenet900`."
        )


def load_inputs(settings: RunSettings, spec: DataSpec) -> Inputs:
    """Opens any pre-trained backbone that the settings name, and reads the data under it."""
    check_backbone_fits_data(settings)
    backbone = None
    if (
        isinstance(settings, Settings)
        and settings.backbone
        and (settings.is_pretrained or not settings.trains_backbone)
    ):
        from metashot.inputs.backbones import backbone_for  # only this needs TensorFlow

        backbone = backbone_for(settings.backbone, settings, spec)
    return training_inputs(settings, spec, backbone)
