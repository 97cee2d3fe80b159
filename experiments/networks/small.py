"""Li's three networks, and a smaller one for quick runs. All take any image size."""

from timm.models.resnet import Bottleneck, downsample_conv
from torch import nn
from torchvision.ops import Conv2dNormActivation

from .zhu import placeholder


def plain_cnn(classes: int, image_size: int) -> nn.Module:
    return nn.Sequential(
        _attended(3, 32),
        nn.MaxPool2d(2),
        _attended(32, 64),
        nn.MaxPool2d(2),
        _attended(64, 128),
        _attended(128, 128),
        _head(128, classes),
    )


def all_cnn(classes: int, image_size: int) -> nn.Module:
    return nn.Sequential(
        _attended(3, 64),
        _attended(64, 64),
        _attended(64, 64, stride=2),
        _attended(64, 128),
        _attended(128, 128),
        _attended(128, 128, stride=2),
        _attended(128, 128, kernel_size=1),
        Conv2dNormActivation(128, classes, 1, activation_layer=None),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def small_resnet(classes: int, image_size: int) -> nn.Module:
    return nn.Sequential(
        Conv2dNormActivation(3, 32),
        _residual(32, 32),
        nn.MaxPool2d(2),
        _residual(32, 64),
        nn.MaxPool2d(2),
        _residual(64, 128),
        _residual(128, 128),
        _head(128, classes),
    )


def tiny_cnn(classes: int, image_size: int) -> nn.Module:
    return nn.Sequential(
        _attended(3, 32, stride=2),
        _attended(32, 32, stride=2),
        _attended(32, 64),
        nn.AdaptiveAvgPool2d(3),
        nn.Flatten(),
        nn.Linear(64 * 3 * 3, classes),
    )


def _attended(inputs: int, outputs: int, kernel_size: int = 3, stride: int = 1) -> nn.Module:
    convolution = Conv2dNormActivation(inputs, outputs, kernel_size, stride)
    return nn.Sequential(convolution, placeholder(outputs))


def _residual(inputs: int, outputs: int) -> nn.Module:
    # With this base width, timm's block narrows to half of its outputs, not to a quarter.
    return Bottleneck(
        inputs,
        outputs // Bottleneck.expansion,
        base_width=128,
        downsample=None if inputs == outputs else downsample_conv(inputs, outputs, 1),
        attn_layer=placeholder,  # type: ignore[arg-type]  # timm only calls it.
    )


def _head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
