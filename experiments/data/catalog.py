"""From a recipe to its data."""

import functools
from dataclasses import replace
from pathlib import Path

import torch
from torchvision.datasets import CIFAR10, CIFAR100

from ..errors import ExperimentError
from ..recipes import FOLDER_OPTIONS, Recipe
from .fashion import fashion_mnist
from .folder import load_folder
from .splits import Data, LabelledImages, at_most, labelled_data
from .voc import load_voc


def _load_cifar(root: Path, recipe: Recipe) -> Data:
    kind = CIFAR100 if recipe.data == "cifar100" else CIFAR10
    splits = []
    for train, augmentation in ((True, recipe.augmentation), (False, "none")):
        try:
            source = kind(root, train)
        except RuntimeError as error:
            raise ExperimentError(
                f"{recipe.data} is missing or damaged. Unpack {kind.url} in {root}, to give "
                f"{root / kind.base_folder}, or point --data-root at its folder."
            ) from error
        images = torch.from_numpy(source.data).permute(0, 3, 1, 2)
        splits.append(LabelledImages(images, source.targets, recipe.image_size, augmentation))
    return labelled_data(recipe.data, source.classes, *splits)


def _load_fashion_mnist(root: Path, recipe: Recipe) -> Data:
    splits = []
    for train, augmentation in ((True, recipe.augmentation), (False, "none")):
        source = fashion_mnist(root, train)
        images, labels = source.data[:, None], source.targets.tolist()
        splits.append(LabelledImages(images, labels, recipe.image_size, augmentation))
    return labelled_data(recipe.data, source.classes, *splits)


DATA_SETS = {
    "cifar10": ("classification", _load_cifar),
    "cifar100": ("classification", _load_cifar),
    "fashion-mnist": ("classification", _load_fashion_mnist),
    "voc": ("detection", load_voc),
    "voc-all": ("detection", load_voc),
}


@functools.lru_cache(maxsize=1)  # The runs of a table mostly share their data.
def load_data(recipe: Recipe, root: Path, task: str) -> Data:
    """`recipe.data` is the name of a data set under `root`, or else a folder of images."""
    folder = Path(recipe.data).expanduser()
    if recipe.data not in DATA_SETS and not folder.is_dir():
        raise ExperimentError(
            f"--data must be a folder of images or one of {', '.join(DATA_SETS)}; got {folder}"
        )
    for option in FOLDER_OPTIONS:
        if recipe.data in DATA_SETS and getattr(recipe, option) is not None:
            flag = option.replace("_", "-")
            raise ExperimentError(f"--{flag} is for a folder of images; --data is {recipe.data}")
    purpose, load = DATA_SETS.get(recipe.data, ("classification", load_folder))
    if purpose != task:
        raise ExperimentError(f"{recipe.data} is for {purpose}, but the network does {task}")
    data = load(root if recipe.data in DATA_SETS else folder, recipe)
    return replace(
        data,
        train=at_most(data.train, recipe.train_images),
        test=at_most(data.test, recipe.test_images),
    )
