"""Which split is which. Structure cannot tell that, so it is read from the folders' names."""

import re

from .tree import Folder

TRAIN = ("train", "training")
# The first that exists is scored. Stored runs depend on the order of the first four.
TEST = ("val", "valid", "validation", "test", "testing", "eval", "evaluation")


def is_named(folder: Folder, words: tuple[str, ...] = TRAIN + TEST) -> bool:
    """True of test, Test_set and test2, but not of a class such as test tube."""
    pattern = rf"({'|'.join(words)})[\W_]*(set|data|images)?\d*"
    return re.fullmatch(pattern, folder.name, re.IGNORECASE) is not None


def pick(splits: list[Folder], words: tuple[str, ...]) -> Folder | None:
    """The split named by the earliest word, or else the only one whose name mentions it."""
    exact = ([each for each in splits if each.name.lower() == word] for word in words)
    loose = ([each for each in splits if _mentions(each, word)] for word in words)
    found = next(filter(None, (*exact, *loose)), [])
    return found[0] if len(found) == 1 else None


def suggest_splits(folders: list[Folder]) -> bool:
    """True of seg_train beside seg_test, but not of freight train among many other classes."""
    train, test = (
        [each for each in folders if any(_mentions(each, word) for word in words)]
        for words in (TRAIN, TEST)
    )
    has_classes = any(each.is_nested and len(each.parts) > 1 for each in train + test)
    return (has_classes or bool(train and test)) and 2 * len(train + test) >= len(folders)


def _mentions(folder: Folder, word: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", folder.name)
    return is_named(folder, (word,)) or word in map(str.lower, words)
