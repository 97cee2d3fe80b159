"""How many instructions a pass over a map executes, read from its machine code."""

import math
import re

THREADS = 128
ARCH = 90
BUDGET = 20  # What an H100 can execute for each 16-bit element that its memory delivers.
SHAPES = [(32, 1152, 7, 7), (32, 480, 14, 14), (32, 72, 28, 28), (32, 96, 56, 56)]
_POOLS_THAT_READ_X_AGAIN = ("max", "avg_max", "moments", "energy")


def is_map_pass(launch):
    return launch.name in ("squeeze", "scale", "map_gradient") or launch.name.startswith("ghp_")


def per_element_read(launch, elements):
    """A launch's thread instructions for each element of x or dy that it reads, and their opcodes.

    Idle lanes and each program's set-up count too. A pass that reads neither map is charged to the
    elements that it writes. The loop of `squeeze` is weighted by its trips.
    """
    path, loops = _common_path(launch.binary.instructions)
    count, sizes, form = len(path), *launch.arguments[-2:]
    maps = 1
    if launch.name == "squeeze":
        (loop,) = loops
        count += (sizes.steps / sizes.splits - 1) * sum(step.address in loop for step in path)
        maps += form.pool == "product"
    elif form.pool in _POOLS_THAT_READ_X_AGAIN:
        maps += launch.arguments[2] is not None  # dy
    return THREADS * launch.grid[0] * count / (maps * elements), {step.opcode for step in path}


def _common_path(instructions):
    """The longest path that needs no exponential, which leaves out the branch for near ties."""
    longest, onward, loops, following = {None: 0}, {}, [], -1
    for address, is_guarded, opcode, operands in reversed(instructions):
        ways = [following]
        if opcode == "EXIT":
            ways = [None, following] if is_guarded else [None]
        elif opcode.startswith("BRA"):
            target = int(re.findall(r"0x(\w+)", operands)[-1], 16)
            if target < address:
                loops.append(range(target, address + 1))
            else:
                ways = [target, following] if is_guarded or "," in operands else [target]
        onward[address] = max(ways, key=lambda way: longest.get(way, -math.inf))
        rest = -math.inf if opcode == "MUFU.EX2" else longest.get(onward[address], -math.inf)
        longest[address], following = 1 + rest, address
    assert longest[0] > 0, "every path takes an exponential"
    by_address, path, address = {step.address: step for step in instructions}, [], 0
    while address is not None:
        path.append(by_address[address])
        address = onward[address]
    return path, loops
