"""The inputs that are timed."""

import itertools
import random
from collections.abc import Callable

import timm
import torch
import torchvision
from torch import nn

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.case import LAYOUTS, Case, Shape
from experiments.networks import zhu

BATCHES = (1, 8, 32, 128)


# Each network's builder, and the side of its input.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "efficientnet-b0": (torchvision.models.efficientnet_b0, 224),
    "efficientnet-b4": (torchvision.models.efficientnet_b4, 380),
    "mobilenet-v3": (torchvision.models.mobilenet_v3_large, 224),
    "regnet-y-800mf": (torchvision.models.regnet_y_800mf, 224),
    "se-resnet-50": (lambda: timm.create_model("seresnet50"), 224),
    "ssdlite320": (lambda: zhu.ssdlite320(21, 320).get_submodule("backbone"), 320),
    "retinanet": (lambda: zhu.retinanet(21, 512).get_submodule("backbone"), 512),
    "cifar-b0": (lambda: zhu.efficientnet_b0(100, 32), 32),
    "cifar-regnet": (lambda: zhu.regnet_y_800mf(100, 32), 32),
}

# The targets are judged on these, and on six more that `seeded` draws.
HEADLINE = [
    Case(Shape(network, channels, side, side, hidden), batch, layout, dtype)
    for network, channels, side, hidden, batch, layout, dtype in (
        ("efficientnet-b0", 32, 112, 8, 32, "nhwc", "float32"),
        ("efficientnet-b0", 96, 56, 4, 1, "nchw", "float32"),
        ("efficientnet-b0", 144, 28, 6, 128, "nchw", "bfloat16"),
        ("efficientnet-b0", 672, 14, 28, 32, "nchw", "float32"),
        ("efficientnet-b0", 1152, 7, 48, 8, "nhwc", "bfloat16"),
        ("efficientnet-b4", 48, 190, 12, 8, "nchw", "bfloat16"),
        ("efficientnet-b4", 336, 48, 14, 1, "nhwc", "bfloat16"),
        ("efficientnet-b4", 1632, 12, 68, 32, "nhwc", "float32"),
        ("mobilenet-v3", 72, 28, 24, 32, "nhwc", "bfloat16"),
        ("mobilenet-v3", 960, 7, 240, 1, "nchw", "float32"),
        ("regnet-y-800mf", 64, 56, 8, 8, "nchw", "float32"),
        ("regnet-y-800mf", 320, 14, 80, 128, "nhwc", "bfloat16"),
        ("regnet-y-800mf", 784, 7, 196, 32, "nchw", "bfloat16"),
        ("se-resnet-50", 256, 56, 16, 8, "nhwc", "float32"),
        ("se-resnet-50", 2048, 7, 128, 128, "nchw", "float32"),
        ("ssdlite320", 120, 40, 32, 1, "nhwc", "float32"),
        ("ssdlite320", 480, 10, 120, 8, "nchw", "bfloat16"),
        ("retinanet", 128, 128, 16, 1, "nchw", "bfloat16"),
        ("retinanet", 512, 32, 64, 8, "nhwc", "float32"),
        ("cifar-b0", 32, 32, 8, 128, "nchw", "float32"),
        ("cifar-b0", 240, 16, 10, 32, "nchw", "bfloat16"),
        ("cifar-b0", 1152, 4, 48, 128, "nhwc", "float32"),
        ("cifar-regnet", 320, 8, 80, 1, "nhwc", "bfloat16"),
        ("cifar-regnet", 784, 4, 196, 128, "nhwc", "bfloat16"),
    )
]


def dtypes_for(device: torch.device) -> tuple[str, ...]:
    return ("float32", "bfloat16") if device.type == "cpu" else ("float32", "bfloat16", "float16")


def seeded(seed: int, count: int, device: torch.device, most_elements: int) -> list[Case]:
    """Odd sizes that no kernel was tuned to."""
    draw = random.Random(seed)
    cases: list[Case] = []
    while len(cases) < count:
        channels = 4 * round(2 ** draw.uniform(2, 9))
        height, width = (round(2 ** draw.uniform(2, 7)) for _ in range(2))
        shape = Shape("seeded", channels, height, width, max(2, channels // draw.choice((4, 16))))
        case = Case(
            shape, draw.choice(BATCHES), draw.choice(list(LAYOUTS)), draw.choice(dtypes_for(device))
        )
        if torch.Size(case.size).numel() <= most_elements:
            cases.append(case)
    return cases


def network_shapes(network: str) -> list[Shape]:
    """The distinct attention sites of a network, read by running it on the meta device."""
    build, side = NETWORKS[network]
    shapes: list[Shape] = []

    def probe(channels: int, hidden: int) -> nn.Module:
        site = nn.Identity()
        site.register_forward_pre_hook(
            lambda _, x: shapes.append(
                Shape(network, channels, x[0].shape[2], x[0].shape[3], hidden)
            )
        )
        return site

    model = build()
    ck.replace_attention(model, probe)
    model.to("meta").eval()(torch.empty(1, 3, side, side, device="meta"))
    return list(dict.fromkeys(shapes))


def b0_at_batch_32() -> list[Case]:
    shapes = {shape[:4]: shape for shape in network_shapes("efficientnet-b0")}.values()
    return [Case(shape, 32, layout, "float32") for shape in shapes for layout in LAYOUTS]


def wide_grid(device: torch.device, most_elements: int) -> list[Case]:
    """Every network's sites, at every batch size, layout and dtype that fits."""
    shapes = {shape[1:]: shape for network in NETWORKS for shape in network_shapes(network)}
    grid = itertools.product(shapes.values(), BATCHES, LAYOUTS, dtypes_for(device))
    return [
        case for case in map(Case._make, grid) if torch.Size(case.size).numel() <= most_elements
    ]
