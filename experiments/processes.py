"""The processes that `torchrun` starts. Without it there is one, and these do nothing."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from .errors import ExperimentError

T = TypeVar("T")


@contextlib.contextmanager
def joined(device_type: str) -> Iterator[torch.device]:
    """Joins the other processes, and gives this one's device."""
    device = torch.device(device_type)
    if device_type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    with contextlib.ExitStack() as stack:
        if dist.is_torchelastic_launched():
            dist.init_process_group(dist.get_default_backend_for_device(device))
            stack.callback(dist.destroy_process_group)
        yield device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def say(message: str) -> None:
    """Prints once, however many processes there are."""
    if rank() == 0:
        print(message, flush=True)


def gather(items: list[T]) -> list[T]:
    """The items of all processes, in the order of their ranks."""
    if count() == 1:
        return items
    parts: list[Any] = [None] * count()
    dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def from_first(compute: Callable[[], T]) -> T:
    """Only the first process computes, so machines need not share the folder of results.

    An `ExperimentError` there stops the others too, with the same message.
    """
    outcomes: list[T | ExperimentError] = []
    if rank() == 0:
        try:
            outcomes.append(compute())
        except ExperimentError as error:
            outcomes.append(error)
    (outcome,) = gather(outcomes)
    if isinstance(outcome, ExperimentError):
        raise outcome
    return outcome


@contextlib.contextmanager
def one_per_machine_first() -> Iterator[None]:
    """Keeps processes from downloading to the same files at once."""
    goes_first = int(os.environ.get("LOCAL_RANK", 0)) == 0
    if count() > 1 and not goes_first:
        dist.barrier()
    yield
    if count() > 1 and goes_first:
        dist.barrier()


def averaging_gradients(model: nn.Module) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model) if count() > 1 else model


def share_buffers(model: nn.Module) -> None:
    """Gives every process the first one's BatchNorm statistics, which the checkpoint holds."""
    if count() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
