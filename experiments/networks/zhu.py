"""The networks of Zhu et al., from torchvision and timm."""

import functools

import timm.models.resnet
from torch import nn
from torchvision import models
from torchvision.models.detection import RetinaNet, ssdlite320_mobilenet_v3_large
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from chanattn_kernels import SqueezeExcite

SMALL_IMAGE_SIZE = 64

placeholder = functools.partial(SqueezeExcite, reduction=8)


def efficientnet_b0(classes: int, image_size: int) -> nn.Module:
    model = models.efficientnet_b0(num_classes=classes)
    return _fit_strides(model, image_size, "features.0.0", "features.2.0.block.1.0")


def regnet_y_800mf(classes: int, image_size: int) -> nn.Module:
    model = models.regnet_y_800mf(num_classes=classes)
    block = "trunk_output.block1.block1-0"
    return _fit_strides(model, image_size, "stem.0", f"{block}.proj.0", f"{block}.f.b.0")


def resnet50_half(classes: int, image_size: int) -> nn.Module:
    return _fit_strides(_half_width_resnet50(classes), image_size, "conv1", "maxpool")


def ssdlite320(classes: int, image_size: int) -> nn.Module:
    model = ssdlite320_mobilenet_v3_large(num_classes=classes, weights_backbone=None)
    model.transform.fixed_size = (image_size, image_size)
    return _with_fp32_boxes(model)


def retinanet(classes: int, image_size: int) -> nn.Module:
    backbone = BackboneWithFPN(
        _half_width_resnet50(classes),
        return_layers={"layer2": "0", "layer3": "1", "layer4": "2"},
        in_channels_list=[256, 512, 1024],
        out_channels=256,
        extra_blocks=LastLevelP6P7(256, 256),
    )
    return _with_fp32_boxes(RetinaNet(backbone, classes, min_size=image_size, max_size=image_size))


def _with_fp32_boxes(detector: nn.Module) -> nn.Module:
    """Anchors and boxes take the dtype of these outputs, and bf16 rounds them to whole pixels."""
    for part in ("backbone", "head"):
        detector.get_submodule(part).register_forward_hook(
            lambda module, inputs, outputs: {name: each.float() for name, each in outputs.items()}
        )
    return detector


def _half_width_resnet50(classes: int) -> nn.Module:
    model = timm.models.resnet.ResNet(
        timm.models.resnet.Bottleneck,  # type: ignore[arg-type]  # timm annotates an instance.
        (3, 4, 6, 3),
        num_classes=classes,
        channels=(32, 64, 128, 256),
        zero_init_last=False,
        block_args={"attn_layer": placeholder},
    )
    # timm has no option for the width of this stem.
    model.set_submodule("conv1", nn.Conv2d(3, 32, 7, 2, 3, bias=False))
    model.set_submodule("bn1", nn.BatchNorm2d(32))
    model.set_submodule("layer1.0.conv1", nn.Conv2d(32, 32, 1, bias=False))
    model.set_submodule("layer1.0.downsample.0", nn.Conv2d(32, 128, 1, bias=False))
    return model


def _fit_strides(model: nn.Module, image_size: int, *first_two_downsamplings: str) -> nn.Module:
    """The paper does not mention this change, but its FLOP counts need it."""
    if image_size <= SMALL_IMAGE_SIZE:
        for name in first_two_downsamplings:
            model.get_submodule(name).stride = (1, 1)  # type: ignore[assignment]
    return model
