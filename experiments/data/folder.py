"""A user's own images, in one folder for each class."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image

from .. import processes
from ..errors import ExperimentError
from ..recipes import Recipe
from .images import read_square
from .splits import Data, LabelledImages, labelled_data

TEST_FOLDERS = ("val", "valid", "validation", "test")  # The first that exists is scored.
HELD_OUT_EVERY = 5
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}

Files = dict[str, list[Path]]  # By class.


def load_folder(folder: Path, recipe: Recipe) -> Data:
    """Takes `folder/train/CLASS` beside `folder/val/CLASS`, or `folder/CLASS`."""
    parts = {path.name.lower(): path for path in _visible(folder) if path.is_dir()}
    test_folder = next((parts[name] for name in TEST_FOLDERS if name in parts), None)
    # A folder of these names with no folders in it is a class: trains are vehicles too.
    is_split = "train" in parts and _has_folders(parts["train"])
    if not is_split and test_folder and ("train" in parts or _has_folders(test_folder)):
        raise ExperimentError(
            f"{folder} has {test_folder.name}, so it needs a folder named train with a folder "
            "for each class"
        )
    train_folder = parts["train"] if is_split else folder
    train = _files_by_class(train_folder)
    if len(train) < 2:
        raise ExperimentError(
            f"{train_folder} needs a folder of images for each of two or more classes, such as "
            f"{train_folder / 'cats' / '1.jpg'}; it has {len(train)}"
        )
    if is_split and test_folder:
        test = _files_by_class(test_folder)
        if not test:
            raise ExperimentError(
                f"{test_folder} has no class folders, so its images have no labels. To hold out "
                f"training images instead, pass --data {train_folder}"
            )
        if unknown := sorted(test.keys() - train.keys()):
            raise ExperimentError(f"{test_folder} has classes that {train_folder} lacks: {unknown}")
    else:
        train, test = _hold_out(train)
    classes = list(train)
    processes.say(
        f"{folder}: {len(classes)} classes, {sum(map(len, train.values()))} images to train on "
        f"and {sum(map(len, test.values()))} to test on"
    )
    return labelled_data(
        folder.resolve().name,
        classes,
        _read(train, classes, recipe.image_size, recipe.augmentation),
        _read(test, classes, recipe.image_size, "none"),
    )


def _visible(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_NAMES
    )


def _has_folders(folder: Path) -> bool:
    return any(path.is_dir() for path in _visible(folder))


def _files_below(folder: Path) -> list[Path]:
    return [
        file
        for path in _visible(folder)
        for file in (_files_below(path) if path.is_dir() else [path])
    ]


def _files_by_class(folder: Path) -> Files:
    suffixes = {key for key, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files: Files = {}
    skipped = []
    for path in _visible(folder):
        if not path.is_dir():
            skipped.append(path)
            continue
        files[path.name] = []
        for file in _files_below(path):
            (files[path.name] if file.suffix.lower() in suffixes else skipped).append(file)
        if not files[path.name]:
            raise ExperimentError(f"{path} holds no images of a kind that Pillow reads")
    if skipped:
        processes.say(
            f"skipped {len(skipped)} file(s) that are not images in a class folder, "
            f"such as {skipped[0]}"
        )
    return files


def _hold_out(files: Files) -> tuple[Files, Files]:
    train, test = {}, {}
    for name, paths in files.items():
        if len(paths) < 2:
            raise ExperimentError(f"the class {name} has one image; it needs one more to test on")
        test[name] = paths[::HELD_OUT_EVERY]
        train[name] = [path for index, path in enumerate(paths) if index % HELD_OUT_EVERY]
    return train, test


def _read(files: Files, classes: list[str], size: int, augmentation: str) -> LabelledImages:
    """Decodes every file once, so that a broken one stops the run before it starts."""
    labels = [classes.index(name) for name, paths in files.items() for _ in paths]
    all_paths = [path for paths in files.values() for path in paths]
    images = torch.empty(len(labels), 3, size, size, dtype=torch.uint8)
    with ThreadPoolExecutor() as pool:
        decoded = pool.map(functools.partial(read_square, size=size), all_paths)
        for index, image in enumerate(decoded):
            images[index] = image
    return LabelledImages(images, labels, size, augmentation)
