"""The options of the command line."""

import argparse
import math
from pathlib import Path

from chanattn_kernels.backends.selection import BACKENDS
from chanattn_kernels.ops import FUSIONS, POOLS

from .data import DATA_SETS
from .data.splits import AUGMENTATIONS
from .networks import BLOCK_OPTIONS, NETWORKS
from .recipes import RECIPES
from .settings import PRECISIONS
from .tables import TABLES


def natural(text: str) -> int:
    if not 0 <= int(text) < 2**63:
        raise argparse.ArgumentTypeError(f"must be from 0 to 2**63 - 1; got {text}")
    return int(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)


def rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive and finite; got {text}")
    return float(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m experiments", description="The experiments of Zhu et al. and of Li."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train one network with one block")
    train.add_argument("network", choices=NETWORKS)
    train.add_argument("block", choices=BLOCK_OPTIONS)
    train.add_argument("--recipe", choices=RECIPES, help="default: the network's own")
    train.add_argument("--seed", type=natural, default=0, help="default: 0")
    add = train.add_argument_group("the block (default: as in the network's paper)").add_argument
    add("--pool", choices=POOLS)
    add("--fusion", choices=(*FUSIONS, "adaptive"))
    add("--reduction", type=count, metavar="R", help="the hidden width is C/R")
    add("--group-width", type=count, metavar="W", help="there are C/W groups")

    table = commands.add_parser("table", help="train a table's runs; print it beside the paper's")
    table.add_argument("name", choices=TABLES)
    table.add_argument("--seeds", type=natural, nargs="+", help="default: the table's own")

    for command in (train, table):
        _add_recipe_options(command)
        _add_machine_options(command)
    return parser


def _add_recipe_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("changes to the recipe").add_argument
    add("--data", help=f"{', '.join(DATA_SETS)}, or a folder with a folder of images per class")
    add("--image-size", type=count, metavar="PIXELS")
    add("--augmentation", choices=AUGMENTATIONS)
    add("--epochs", type=count, metavar="N")
    add("--batch-size", type=count, metavar="N", help="of all processes together")
    add("--learning-rate", type=rate, metavar="RATE")
    add("--train-images", type=count, metavar="N", help="train on at most N images")
    add("--test-images", type=count, metavar="N", help="test on at most N images")


def _add_machine_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the machine").add_argument
    add("--device", choices=("cuda", "cpu"), help="default: cuda if there is a GPU")
    add("--backend", choices=BACKENDS, help="default: the device's kernels")
    add("--precision", choices=PRECISIONS, help="default: fp32 on a CPU, mixed on a GPU")
    add("--channels-last", action=argparse.BooleanOptionalAction, help="default: on a GPU")
    add("--workers", type=natural, metavar="N", help="loader processes; default: 4 on a GPU, or 0")
    add("--data-root", type=path, default="data", metavar="FOLDER", help="default: data")
    add("--out", type=path, default="runs", metavar="FOLDER", help="default: runs")
