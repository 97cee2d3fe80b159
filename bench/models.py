"""Whole networks, stock against accelerated: time for a step, and memory."""

import itertools
from collections.abc import Iterator

import torch
from tqdm import tqdm

from chanattn_kernels.selfcheck import networks
from chanattn_kernels.selfcheck.results import Row

MODELS = (
    "timm/efficientnet_b0",
    "torchvision/efficientnet_b0",
    "torchvision/mobilenet_v3_large",
    "torchvision/regnet_y_800mf",
    "timm/seresnet50",
)
# Whether it trains, its dtype under autocast, and its usual batch sizes.
MODES = {
    "train": (True, "float32", [16]),
    "autocast": (True, "bfloat16", [16]),
    "infer": (False, "float32", [1, 16]),
}


def measure(
    device: torch.device,
    names: list[str],
    modes: list[str],
    batches: list[int] | None,
    layouts: list[str],
    compiles: bool,
    rounds: int,
) -> Iterator[Row]:
    runs = [
        (name, (batch, 3, 224, 224), layout, *MODES[mode][:2])
        for mode in modes
        for batch, name, layout in itertools.product(batches or MODES[mode][2], names, layouts)
    ]
    for name, shape, layout, training, dtype in tqdm(runs, desc="models"):
        options = {"training": training, "compile": compiles}
        turns = rounds * (10 if shape[0] == 1 else 1)
        yield networks.benchmark_by_name(
            name, shape, dtype, layout, device, rounds=turns, **options
        )
