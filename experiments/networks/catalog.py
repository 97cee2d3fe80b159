"""The networks by name, and how their papers fit blocks to them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from . import small, zhu


@dataclass(frozen=True)
class Network:
    """`build(classes, image_size)` gives a model with SE blocks where attention goes."""

    build: Callable[[int, int], nn.Module]
    recipe: str
    task: str = "classification"
    group_width: int = 32
    keras_se: bool = False  # Li's SE has biases and He normal weights; that of Zhu et al. neither.
    rounds_meca_width: bool = False  # To a multiple of 8, as MobileNetV3 rounds its SE's.


NETWORKS = {
    "efficientnet-b0": Network(zhu.efficientnet_b0, "zhu-lion", group_width=16),
    "regnet-y-800mf": Network(zhu.regnet_y_800mf, "zhu-lion", group_width=16),
    "resnet50-half": Network(zhu.resnet50_half, "zhu-adam"),
    "ssdlite320": Network(zhu.ssdlite320, "zhu-ssdlite", "detection", rounds_meca_width=True),
    "retinanet": Network(zhu.retinanet, "zhu-retinanet", "detection"),
    "plain-cnn": Network(small.plain_cnn, "li", keras_se=True),
    "all-cnn": Network(small.all_cnn, "li", keras_se=True),
    "small-resnet": Network(small.small_resnet, "li", keras_se=True),
    "tiny-cnn": Network(small.tiny_cnn, "short", group_width=16, keras_se=True),
}
