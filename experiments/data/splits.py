"""The form that every data set takes: samples of a uint8 (3, H, W) image and a target."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torchvision.transforms import v2

AUGMENTATIONS: dict[str, Callable[..., Any] | None] = {
    "none": None,
    "color-flip": v2.Compose([v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomHorizontalFlip()]),
    "shift-flip": v2.Compose([v2.RandomAffine(0, translate=(0.2, 0.2)), v2.RandomHorizontalFlip()]),
}


class Split(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> tuple[Tensor, Any]: ...


@dataclass(frozen=True)
class Data:
    """`checksum` lets a checkpoint notice that the data have changed."""

    name: str
    classes: list[str]
    train: Split
    test: Split
    checksum: int


class LabelledImages:
    """A classification split in memory. `images` is uint8, of shape (N, 1 or 3, H, W)."""

    def __init__(
        self, images: Tensor, labels: list[int], size: int, augmentation: str = "none"
    ) -> None:
        pixels = images.contiguous().numpy().data
        self.checksum = zlib.crc32(pixels, zlib.crc32(repr(labels).encode()))
        self.images, self.labels = images.expand(-1, 3, -1, -1), labels
        resize = None if images.shape[2:] == (size, size) else v2.Resize((size, size))
        self.transforms = [each for each in (resize, AUGMENTATIONS[augmentation]) if each]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self.images[index]
        for transform in self.transforms:
            image = transform(image)
        return image, self.labels[index]


def labelled_data(
    name: str, classes: list[str], train: LabelledImages, test: LabelledImages
) -> Data:
    return Data(name, classes, train, test, train.checksum ^ test.checksum << 32)


def at_most(split: Any, count: int | None) -> Split:
    """A random part of a split, the same for every seed."""
    if count is None or count >= len(split):
        return split
    order = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
    return torch.utils.data.Subset(split, order[:count].tolist())
