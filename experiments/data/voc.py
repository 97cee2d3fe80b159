"""PASCAL VOC: 2012 to train on and the 2007 test set to score."""

import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.datasets import VOCDetection
from torchvision.datasets.voc import DATASET_YEAR_DICT
from torchvision.transforms import v2

from ..errors import ExperimentError
from ..recipes import Recipe
from .splits import AUGMENTATIONS, Data

CLASSES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
]


def load_voc(root: Path, recipe: Recipe) -> Data:
    """Trains on the trainval list, or for "voc-all" on every annotated image of 2012."""
    train, test = _open(root, "2012", "trainval"), _open(root, "2007", "test")
    if recipe.data == "voc-all":
        folder = root / DATASET_YEAR_DICT["2012"]["base_dir"]
        train.targets = sorted(map(str, folder.glob("Annotations/[!.]*.xml")))
        train.images = [str(folder / f"JPEGImages/{Path(xml).stem}.jpg") for xml in train.targets]
    names = " ".join(Path(image).name for image in train.images + test.images)
    return Data(
        recipe.data,
        CLASSES,
        _Objects(train, recipe.image_size, recipe.augmentation),
        _Objects(test, recipe.image_size, "none"),
        zlib.crc32(names.encode()),
    )


def _open(root: Path, year: str, image_set: str) -> VOCDetection:
    try:
        return VOCDetection(root, year, image_set)
    except (OSError, RuntimeError) as error:
        archive = DATASET_YEAR_DICT["2007-test" if year == "2007" else year]
        raise ExperimentError(
            f"VOC {year} {image_set} is missing. Unpack {archive['url']} in {root}, to give "
            f"{root / archive['base_dir']}, or point --data-root at the folder with VOCdevkit."
        ) from error


class _Objects:
    """Images stretched to a square, which changes no box's overlap with another.

    Targets are plain lists: hundreds of small tensors a batch would use up the file handles
    through which loader processes pass them.
    """

    def __init__(self, source: VOCDetection, size: int, augmentation: str) -> None:
        self.source = source
        steps = (v2.ToImage(), v2.Resize((size, size)), AUGMENTATIONS[augmentation])
        self.transform = v2.Compose([step for step in steps if step])

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, list[Any]]]:
        try:
            image, document = self.source[index]
            objects = document["annotation"]["object"]
            corners = [
                [float(each["bndbox"][key]) for key in ("xmin", "ymin", "xmax", "ymax")]
                for each in objects
            ]
            labels = torch.tensor([CLASSES.index(each["name"]) for each in objects])
            difficult = torch.tensor([int(each.get("difficult", 0)) for each in objects])
        except (OSError, ParseError, KeyError, ValueError) as error:
            files = f"{self.source.images[index]} with {self.source.targets[index]}"
            raise ExperimentError(f"cannot read {files}: {error!r}") from error
        # VOC counts pixels from 1, and includes both ends.
        edges = torch.tensor(corners).reshape(-1, 4) - torch.tensor([1, 1, 0, 0])
        boxes = tv_tensors.BoundingBoxes(edges, format="XYXY", canvas_size=image.size[::-1])
        image, boxes = self.transform(image, boxes)
        visible = (boxes[:, 2:] > boxes[:, :2]).all(1)  # A shift can push a box off the image.
        target = {"boxes": boxes, "labels": labels, "difficult": difficult}
        return image.data, {key: values[visible].tolist() for key, values in target.items()}
