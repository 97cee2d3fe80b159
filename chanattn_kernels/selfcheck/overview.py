"""Checks the fused blocks against the reference, and times them beside eager PyTorch."""

import itertools

import torch
from torch import Tensor, nn

from ..modules import ECA, GSACA, MECA, CLocal, SqueezeExcite
from . import accuracy, baselines, timing

BLOCKS = (GSACA, MECA, CLocal, SqueezeExcite, ECA)
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
SHAPES = ((32, 96, 56, 56), (32, 672, 14, 14))  # Two of EfficientNet-B0's.
# Hierarchical pooling treats each remainder mod 3 differently. These sides all make 7 windows, so
# most of their planes share their Triton kernels.
CHECKED_SIDES = (19, 20, 21)
CHECKED_CHANNELS = 64
CHECKED_DTYPES = {"fp32": torch.float32, "fp16": torch.float16}  # Older GPUs have no bf16.


def print_overview(device: torch.device) -> int:
    """Returns the number of wrong rows."""
    torch.manual_seed(0)
    timing.keep_freed_memory()
    return _print_checks(device) + _print_timings(device)


def _print_checks(device: torch.device) -> int:
    """Returns the number of wrong rows."""
    print(f"\nValues and gradients, with H and W each in {CHECKED_SIDES}")
    print(f"{'block':14}{'input':24}{'result':>7}")
    failures = 0
    for block, dtype, layout in itertools.product(BLOCKS, CHECKED_DTYPES, LAYOUTS):
        module = block(CHECKED_CHANNELS, device=device)
        row = f"{block.__name__:14}{dtype + ' ' + layout:24}"
        for height, width in itertools.product(CHECKED_SIDES, repeat=2):
            x = _feature_map((2, CHECKED_CHANNELS, height, width), layout, device)
            if errors := _errors(module, x.to(CHECKED_DTYPES[dtype])):
                failures += 1
                print(f"{row}{'WRONG':>7}  at {height}x{width}: {errors}")
                break
        else:
            print(f"{row}{'right':>7}")
    return failures


def _print_timings(device: torch.device) -> int:
    """Returns the number of wrong rows, which are not timed."""
    print("\nForward plus backward in fp32, in milliseconds")
    print(f"{'block':14}{'input':24}{'result':>7}{'ours':>9}{'eager':>9}{'speed-up':>10}")
    failures = 0
    for block, shape, layout in itertools.product(BLOCKS, SHAPES, LAYOUTS):
        module = block(shape[1], device=device)
        x = _feature_map(shape, layout, device)
        row = f"{block.__name__:14}{'x'.join(map(str, shape)) + ' ' + layout:24}"
        if errors := _errors(module, x[:2]):
            failures += 1
            print(f"{row}{'WRONG':>7}  {errors}")
        else:
            ours, eager = _milliseconds(module, x.requires_grad_())
            print(f"{row}{'right':>7}{ours:9.2f}{eager:9.2f}{eager / ours:9.1f}x")
    return failures


def _feature_map(shape: tuple[int, ...], layout: str, device: torch.device) -> Tensor:
    return torch.randn(shape, device=device).relu().contiguous(memory_format=LAYOUTS[layout])


def _errors(module: nn.Module, x: Tensor) -> str:
    function, weights = accuracy.as_function(module)
    return "; ".join(accuracy.find_errors(function, function, [x.requires_grad_(), *weights]))


def _milliseconds(module: nn.Module, x: Tensor) -> tuple[float, float]:
    weights, grad = list(module.parameters()), torch.randn_like(x)
    steps = {
        "ours": timing.training_step(module, [x], weights, grad),
        "eager": timing.training_step(baselines.plain_form(module), [x], weights, grad),
    }
    seconds = timing.time_in_turns(steps, x.device, rounds=3)
    return 1e3 * seconds["ours"], 1e3 * seconds["eager"]
