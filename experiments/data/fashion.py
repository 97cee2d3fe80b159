"""Fashion-MNIST, from the user's copy, Debian's package or torchvision's download."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.datasets import FashionMNIST, VisionDataset

from ..errors import ExperimentError

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def fashion_mnist(
    root: str | Path, train: bool, transform: Callable[[Image.Image], Any] | None = None
) -> VisionDataset:
    """Pairs of a greyscale PIL image and a label; `.data` and `.targets` hold them as tensors.

    Takes the first of: torchvision's copy under `root`, the four .gz files in `root` itself,
    Debian's dataset-fashion-mnist, and a download into `root`.
    """
    root = Path(root).expanduser()
    prefix = "train" if train else "t10k"
    names = (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
    raw = root / "FashionMNIST" / "raw"
    if not (raw / names[0]).is_file():
        for folder in (raw, root, DEBIAN_FOLDER):
            images, labels = (folder / f"{name}.gz" for name in names)
            if images.is_file() and labels.is_file():
                return _CompressedFashionMNIST(images, labels, transform)
    try:
        return FashionMNIST(root, train, transform, download=True)
    except (OSError, RuntimeError) as error:
        raise ExperimentError(
            f"Fashion-MNIST could not be read from {root} or downloaded. Put its four .gz files "
            f"in {raw}, or install Debian's dataset-fashion-mnist. The cause: {error}"
        ) from error


class _CompressedFashionMNIST(VisionDataset):
    """torchvision reads only unpacked files, and Debian's folder is read-only."""

    classes = FashionMNIST.classes

    def __init__(
        self, images: Path, labels: Path, transform: Callable[[Image.Image], Any] | None
    ) -> None:
        super().__init__(images.parent, transform=transform)
        self.data, self.targets = _read_idx(images), _read_idx(labels).long()

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = Image.fromarray(self.data[index].numpy())
        return self.transform(image) if self.transform else image, int(self.targets[index])


def _read_idx(path: Path) -> Tensor:
    try:
        content = gzip.decompress(path.read_bytes())
        rank = content[3]
        shape = np.frombuffer(content, ">u4", count=rank, offset=4)
        return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape))
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise ExperimentError(f"{path} is not a whole gzipped IDX file: {error}") from error
