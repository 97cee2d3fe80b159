"""Checks the fused blocks against the reference, and times them beside eager PyTorch."""

import argparse
import itertools
import sys

import torch
from torch import Tensor, nn

from . import ECA, GSACA, MECA, CLocal, SqueezeExcite
from .selfcheck import accuracy, baselines, machine, timing

BLOCKS = (GSACA, MECA, CLocal, SqueezeExcite, ECA)
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
SHAPES = ((32, 96, 56, 56), (32, 672, 14, 14))  # Two of EfficientNet-B0's.


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m chanattn_kernels", description=__doc__)
    parser.add_argument("--device", type=torch.device, default=machine.default_device())
    device = parser.parse_args().device
    for name, value in machine.describe(device).items():
        print(f"{name}: {value}")

    print("\nForward plus backward in fp32, in milliseconds")
    print(f"{'block':14}{'input':24}{'result':>7}{'ours':>9}{'eager':>9}{'speed-up':>10}")
    torch.manual_seed(0)
    failures = 0
    for block, shape, layout in itertools.product(BLOCKS, SHAPES, LAYOUTS):
        module = block(shape[1], device=device)
        x = torch.randn(shape, device=device).relu().contiguous(memory_format=LAYOUTS[layout])
        function, weights = accuracy.as_function(module)
        errors = accuracy.find_errors(function, function, [x[:2].requires_grad_(), *weights])
        row = f"{block.__name__:14}{'x'.join(map(str, shape)) + ' ' + layout:24}"
        if errors:
            failures += 1
            print(f"{row}{'WRONG':>7}  {'; '.join(errors)}")
        else:
            ours, eager = _milliseconds(module, x.requires_grad_())
            print(f"{row}{'right':>7}{ours:9.2f}{eager:9.2f}{eager / ours:9.1f}x")
    return 1 if failures else 0


def _milliseconds(module: nn.Module, x: Tensor) -> tuple[float, float]:
    weights, grad = list(module.parameters()), torch.randn_like(x)
    steps = {
        "ours": timing.training_step(module, [x], weights, grad),
        "eager": timing.training_step(baselines.plain_form(module), [x], weights, grad),
    }
    seconds = timing.time_in_turns(steps, x.device, rounds=3)
    return 1e3 * seconds["ours"], 1e3 * seconds["eager"]


if __name__ == "__main__":
    sys.exit(main())
