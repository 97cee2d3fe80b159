"""Tells the classes from the splits in a folder of images, and stops where it cannot."""

from collections import Counter
from pathlib import Path

from .. import processes
from ..errors import ExperimentError
from .split_names import TEST, TRAIN, is_named, pick, suggest_splits
from .tree import Folder, abridged, scan

Splits = tuple[Folder, Folder | None]  # Each holds class folders. None asks for a held-out share.


def find_splits(path: Path, test_path: Path | None, top_level_classes: bool) -> Splits:
    """The folder to train on and the folder to score."""
    if test_path is None:
        return (scan(path), None) if top_level_classes else _infer(scan(path))
    if not test_path.is_dir():
        raise ExperimentError(f"--test-data must be a folder of class folders; got {test_path}")
    if path.resolve().is_relative_to(test_path.resolve()):
        raise ExperimentError(f"--test-data {test_path} contains the training images, {path}")
    train, test = scan(path, without=test_path), scan(test_path)
    if top_level_classes:
        return train, test
    train = train.unwrapped()
    if not _names(train) & _names(test) and (split := pick(train.parts, TRAIN)):
        _say_unused(train.parts, split)
        train = split if split.is_nested else train
    return _matched(train, test)


def _infer(root: Folder) -> Splits:
    # A split without readable images still counts, so that no other is scored in its place.
    parts = [folder for folder in root.folders if folder.images or is_named(folder)]
    if len(parts) == 1 and root.is_nested and parts[0].is_nested:
        _say_unused(root.folders, parts[0])
        return _infer(parts[0])
    if len(parts) > 1 and all(map(_holds_only_splits, parts)):
        return _choose(root, _by_split(root, parts))
    if _hold_the_same_folders(parts) or any(is_named(part) and part.is_nested for part in parts):
        return _choose(root, parts)
    _refuse_splits_among_classes(root, parts)
    return root, None


def _hold_the_same_folders(parts: list[Folder]) -> bool:
    """Splits repeat the class folders. One repeated folder, such as images/, is no set of them."""
    contents = [_names(part) | _names(part.unwrapped()) for part in parts if part.is_nested]
    counts = Counter(name for names in contents for name in names)
    return any(len(names) > 1 and max(counts[name] for name in names) > 1 for names in contents)


def _holds_only_splits(folder: Folder) -> bool:
    """As cats does with cats/train and cats/test."""
    splits = folder.parts
    return (
        bool(splits)
        and not folder.loose_images
        and all(is_named(split) and not split.is_nested for split in splits)
    )


def _by_split(root: Folder, classes: list[Folder]) -> list[Folder]:
    """Regroups CLASS/SPLIT as SPLIT/CLASS."""
    splits: dict[str, list[Folder]] = {}
    for each in classes:
        for split in each.parts:
            splits.setdefault(split.name.lower(), []).append(Folder(each.path, [], split.files))
    return [
        Folder(root.path / "*" / name, folders, [file for each in folders for file in each.files])
        for name, folders in splits.items()
    ]


def _choose(root: Folder, splits: list[Folder]) -> Splits:
    train = pick(splits, TRAIN)
    others = [split for split in splits if split is not train]
    test = pick(others, TEST)
    if train and test:
        _say_unused(splits, train, test)
        return _matched(train, test)
    # One folder of unlabelled images cannot be scored. Several may be classes beside trains.
    if train and len(others) <= 1 and not any(other.is_nested for other in others):
        _say_unused(splits, train)
        return _infer(train)
    raise _ambiguous(
        root,
        f"{_listed(splits)} look like splits that each hold class folders, but their names do "
        "not say which one to train on and which one to score",
    )


def _matched(train: Folder, test: Folder) -> Splits:
    """Steps through each split's wrappers. A test split may also hold just one class."""
    train = train.unwrapped()
    return train, test if _names(test) & _names(train) else test.unwrapped()


def _refuse_splits_among_classes(root: Folder, classes: list[Folder]) -> None:
    names = _names(root)
    # Two folders such as valid and invalid can only be classes.
    may_be_split = len(classes) > 2 or any(is_named(each, TRAIN) for each in classes)
    for each in classes:
        if may_be_split and is_named(each, TEST):
            raise _ambiguous(
                root, f"{each.name} is named like a split, but not one with a folder for each class"
            )
        if (_names(each) | _names(each.unwrapped())) & (names - {each.name.casefold()}):
            raise _ambiguous(root, f"{each.name} holds folders named like the classes beside it")
        inner = [part for part in each.parts if part.name != each.name]
        if any(map(is_named, inner)) or suggest_splits(inner):
            raise _ambiguous(root, f"{each.name} holds {_listed(inner)}, which may be splits")
    if suggest_splits(classes):
        raise _ambiguous(root, "the folders' names suggest splits, but they hold no common classes")


def _ambiguous(root: Folder, reason: str) -> ExperimentError:
    return ExperimentError(
        f"cannot tell the classes from the splits in {root.path}: {reason}. Pass --data with the "
        "folder of classes to train on, and --test-data with the one to score. If "
        f"{_listed(root.parts)} are the classes, pass --data {root.path} --top-level-classes."
    )


def _say_unused(splits: list[Folder], *used: Folder) -> None:
    for split in splits:
        if split not in used:
            processes.say(f"not using {split.path}")


def _names(folder: Folder) -> set[str]:
    return {part.name.casefold() for part in folder.parts}


def _listed(folders: list[Folder]) -> str:
    return abridged([folder.name for folder in folders])
