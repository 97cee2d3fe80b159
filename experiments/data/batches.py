"""Batches that depend only on a seed, whatever the number of loader processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .. import processes
from ..errors import ExperimentError
from ..settings import Machine
from .splits import Split


def derived_seed(*numbers: int) -> int:
    # The count keeps (a, b) apart from (a, b, 0).
    return int(np.random.SeedSequence((len(numbers), *numbers)).generate_state(1)[0])


def training_batches(split: Split, batch_size: int, seed: int, machine: Machine) -> DataLoader:
    """This process's share of each shuffled batch. An incomplete last batch is dropped."""
    if batch_size > len(split):
        raise ExperimentError(
            f"--batch-size is {batch_size}, but there are only {len(split)} images to train on"
        )
    count = processes.count()
    if batch_size % count or batch_size < 2 * count:
        raise ExperimentError(
            f"--batch-size must give each of {count} process(es) an equal share of two or more "
            f"images, for BatchNorm; got {batch_size}"
        )
    order = torch.randperm(len(split), generator=torch.Generator().manual_seed(seed))
    batches = order[: len(split) - len(split) % batch_size].view(-1, batch_size)
    return _loader(split, batches[:, processes.rank() :: count].tolist(), seed, machine)


def evaluation_batches(split: Split, batch_size: int, machine: Machine) -> DataLoader:
    """This process's share of the split. No image is dropped or scored twice."""
    share = range(processes.rank(), len(split), processes.count())
    size = batch_size // processes.count()
    batches = [share[start : start + size] for start in range(0, len(share), size)]
    return _loader(split, batches, 0, machine)


def _loader(
    split: Split, batches: Sequence[Sequence[int]], seed: int, machine: Machine
) -> DataLoader:
    return DataLoader(
        _Batches(split, batches, seed),
        batch_size=None,
        num_workers=machine.workers,
        pin_memory=machine.device.type == "cuda",
    )


class _Batches(Dataset):
    def __init__(self, split: Split, batches: Sequence[Sequence[int]], seed: int) -> None:
        self.split, self.batches, self.seed, self.rank = split, batches, seed, processes.rank()

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[Tensor, list[Any]]:
        # torchvision's transforms draw from the global generator, as the model does.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed(self.seed, self.rank, index))
            samples = [self.split[sample] for sample in self.batches[index]]
        return torch.stack([image for image, _ in samples]), [target for _, target in samples]
