"""The options of the command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chanattn_kernels.backends.selection import BACKENDS
from chanattn_kernels.ops import FUSIONS, POOLS

from .data import DATA_SETS
from .data.splits import AUGMENTATIONS
from .networks import BLOCK_OPTIONS, NETWORKS
from .recipes import RECIPES
from .settings import PRECISIONS
from .tables import TABLES

_MOST_SEEDS = 1000
_MOST_LEARNING_RATE = 1e30  # The optimizers' own factors must still fit in fp32.


def _within(least: int, most: int, meaning: str) -> dict[str, Any]:
    """The `type` and `help` of an integer option, so that the help states the limit that holds."""

    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"must be at least {least} and at most {most}; got {text}"
            )
        return int(text)

    return {"type": integer, "metavar": "N", "help": f"{meaning} ({least} to {most})"}


def rate(text: str) -> float:
    if not 0 < float(text) <= _MOST_LEARNING_RATE:
        raise argparse.ArgumentTypeError(
            f"must be positive and at most {_MOST_LEARNING_RATE:g}; got {text}"
        )
    return float(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    args = parser.parse_args(argv)
    if args.command == "table" and len(args.seeds or ()) > _MOST_SEEDS:
        parser.error(f"argument --seeds: takes at most {_MOST_SEEDS} seeds; got {len(args.seeds)}")
    return args


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m experiments", description="The experiments of Zhu et al. and of Li."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train one network with one block")
    train.add_argument("network", choices=NETWORKS)
    train.add_argument("block", choices=BLOCK_OPTIONS)
    train.add_argument("--recipe", choices=RECIPES, help="default: the network's own")
    train.add_argument("--seed", default=0, **_within(0, 2**63 - 1, "default: 0"))
    add = train.add_argument_group("the block (default: as in the network's paper)").add_argument
    add("--pool", choices=POOLS)
    add("--fusion", choices=(*FUSIONS, "adaptive"))
    add("--reduction", **_within(1, 65536, "the hidden width is C/N"))
    add("--group-width", **_within(1, 65536, "there are C/N groups"))

    table = commands.add_parser("table", help="train a table's runs; print it beside the paper's")
    table.add_argument("name", choices=TABLES)
    seeds = _within(0, 2**63 - 1, f"at most {_MOST_SEEDS} seeds; default: the table's own")
    table.add_argument("--seeds", nargs="+", **seeds)

    for command in (train, table):
        _add_recipe_options(command)
        _add_folder_options(command)
        _add_machine_options(command)
    return parser


def _add_recipe_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("changes to the recipe").add_argument
    add("--data", help=f"{', '.join(DATA_SETS)}, or a folder with a folder of images per class")
    add("--image-size", **_within(4, 8192, "the side of the square images"))
    add("--augmentation", choices=AUGMENTATIONS)
    add("--epochs", **_within(1, 10**6, "passes over the training images"))
    add("--batch-size", **_within(1, 10**6, "of all processes together"))
    add("--learning-rate", type=rate, metavar="RATE", help=f"up to {_MOST_LEARNING_RATE:g}")
    add("--train-images", **_within(1, 10**9, "train on at most N images"))
    add("--test-images", **_within(1, 10**9, "test on at most N images"))


def _add_folder_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("a folder of images (default: inferred from it)").add_argument
    add("--test-data", metavar="FOLDER", help="the folder of class folders to score")
    add(
        "--top-level-classes",
        action="store_const",
        const=True,
        help="the folders in --data are the classes, whatever they hold",
    )
    add("--bit-depth", **_within(8, 16, "how many bits of a 16-bit file are used"))


def _add_machine_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the machine").add_argument
    add("--device", choices=("cuda", "cpu"), help="default: cuda if there is a GPU")
    add("--backend", choices=BACKENDS, help="default: the device's kernels")
    add("--precision", choices=PRECISIONS, help="default: fp32 on a CPU, mixed on a GPU")
    add("--channels-last", action=argparse.BooleanOptionalAction, help="default: on a GPU")
    add("--workers", **_within(0, 512, "loader processes; default: 4 on a GPU, or 0"))
    add("--data-root", type=path, default="data", metavar="FOLDER", help="default: data")
    add("--out", type=path, default="runs", metavar="FOLDER", help="default: runs")
