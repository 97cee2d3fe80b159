"""A user's own images, in one folder for each class."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from .. import processes
from ..errors import ExperimentError
from ..recipes import Recipe
from .bit_depth import common_bit_depth
from .images import read_square
from .layout import find_splits
from .splits import Data, LabelledImages, labelled_data
from .tree import Folder, abridged

HELD_OUT_EVERY = 5

Files = dict[str, list[Path]]  # By class.


def load_folder(folder: Path, recipe: Recipe) -> Data:
    test_path = None if recipe.test_data is None else Path(recipe.test_data).expanduser()
    train_folder, test_folder = find_splits(folder, test_path, bool(recipe.top_level_classes))
    train = _files_by_class(train_folder)
    if len(train) < 2:
        raise ExperimentError(
            f"{train_folder.path} needs a folder of images for each of two or more classes, such "
            f"as {train_folder.path / 'cats' / '1.jpg'}; it has {len(train)}"
        )
    classes = list(train)
    if test_folder:
        test = _test_files(test_folder, train_folder, classes)
    else:
        train, test = _hold_out(train)
    scored = test_folder.path if test_folder else "every fifth image of each class"
    processes.say(
        f"{folder}: {len(classes)} classes, {len(_paths(train))} images to train on and "
        f"{len(_paths(test))} to test on\n"
        f"training on {train_folder.path} ({abridged(classes)}) and scoring {scored}"
    )
    bits = recipe.bit_depth or common_bit_depth(_paths(train), _paths(test))
    return labelled_data(
        folder.resolve().name,
        classes,
        _read(train, classes, recipe.image_size, bits, recipe.augmentation),
        _read(test, classes, recipe.image_size, bits, "none"),
    )


def _files_by_class(folder: Folder) -> Files:
    files: Files = {}
    for each in folder.folders:
        if not each.images:
            raise ExperimentError(f"{each.path} holds no images of a kind that Pillow reads")
        files.setdefault(each.name, []).extend(each.images)  # A name may come in two spellings.
    if files and not folder.is_nested:
        raise ExperimentError(
            f"{folder.loose_images} of the {len(folder.images)} images in {folder.path} lie in "
            "no class folder, so they have no labels"
        )
    if skipped := set(folder.files) - set(_paths(files)):
        processes.say(
            f"skipped {len(skipped)} file(s) that are not images in a class folder, "
            f"such as {min(skipped)}"
        )
    return files


def _test_files(folder: Folder, train_folder: Folder, classes: list[str]) -> Files:
    files = _files_by_class(folder)
    unknown = sorted(files.keys() - classes)
    if len(unknown) == len(files):
        raise ExperimentError(
            f"{folder.path} has no folder for any class of {train_folder.path}, so its images have "
            f"no labels. To hold out training images instead, pass --data {train_folder.path}, "
            f"or pass --test-data with another folder. Its folders are {unknown}"
        )
    if unknown:
        raise ExperimentError(
            f"{folder.path} has classes that {train_folder.path} lacks: {unknown}"
        )
    if unscored := sorted(classes - files.keys()):
        processes.say(f"{folder.path} has no images of {abridged(unscored)}")
    return files


def _hold_out(files: Files) -> tuple[Files, Files]:
    train, test = {}, {}
    for name, paths in files.items():
        if len(paths) < 2:
            raise ExperimentError(f"the class {name} has one image; it needs one more to test on")
        test[name] = paths[::HELD_OUT_EVERY]
        train[name] = [path for index, path in enumerate(paths) if index % HELD_OUT_EVERY]
    return train, test


def _paths(files: Files) -> list[Path]:
    return [path for paths in files.values() for path in paths]


def _read(
    files: Files, classes: list[str], size: int, bits: int, augmentation: str
) -> LabelledImages:
    """Decodes every file now, so that a broken one stops the run before it starts."""
    labels = [classes.index(name) for name, paths in files.items() for _ in paths]
    images = torch.empty(len(labels), 3, size, size, dtype=torch.uint8)
    with ThreadPoolExecutor() as pool:
        decoded = pool.map(functools.partial(read_square, size=size, bits=bits), _paths(files))
        for index, image in enumerate(decoded):
            images[index] = image
    return LabelledImages(images, labels, size, augmentation)
