"""What `FlopCounterMode` counts for a fused op: the same as for the reference."""

from collections.abc import Sequence

import torch

from ..backends.reference import pipeline
from ..ops import Inputs, Op


def count(op: Op, inputs: Inputs, needs: Sequence[bool] = ()) -> int:
    """For the forward, or for a backward to the inputs that `needs` marks."""
    from torch.utils.flop_counter import FlopCounterMode  # It imports Triton, which is slow.

    with torch.inference_mode(False), torch.enable_grad():
        shapes = {name: torch.empty_like(t, device="meta") for name, t in inputs.items()}
        wanted = [
            t.requires_grad_() for t, need in zip(shapes.values(), needs, strict=False) if need
        ]
        # A checkpoint's hooks must not see what this stand-in forward saves.
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
        with hooks, FlopCounterMode(display=False) as counter:
            result = pipeline.evaluate(op, shapes)
        if wanted:
            with FlopCounterMode(display=False) as counter:
                torch.autograd.grad(result, wanted, torch.empty_like(result))
    return counter.get_total_flops()
