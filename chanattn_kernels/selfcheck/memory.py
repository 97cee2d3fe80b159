"""How much memory a training step needs."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn


def kept_bytes(model: nn.Module, forward: Callable[[], object]) -> int:
    """The memory that autograd keeps for the backward, other than the model's own tensors."""
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        sizes.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(sizes.values())


def peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    """The most that tensors take during a step, beyond what they took before it."""
    with torch.profiler.profile(profile_memory=True) as run:
        step()
    events = run.profiler.kineto_results.events()  # type: ignore[union-attr]
    changes = [
        (event.start_ns(), event.nbytes())
        for event in events
        if event.name() == "[memory]" and event.device_type().name.lower() == device.type
    ]
    return max(itertools.accumulate(size for _, size in sorted(changes)))
