"""What each computing PTX instruction costs, as ptxas usually expands it."""

from typing import NamedTuple

from .datatypes import FLOATS, INTEGERS, bits_of, split_mnemonic
from .expressions import APPROXIMATE
from .semantics import COLLECTIVES

FMA, ALU, SPECIAL, DOUBLE = range(4)  # The pipes.


class Cost(NamedTuple):
    issue: int  # Machine instructions.
    pipe: int = FMA
    pipe_cycles: int = 0
    latency: int = 4  # Cycles until the result is ready.


FREE = Cost(0, latency=0)


def cost_of(mnemonic: str, inputs: int) -> Cost:
    """Moves vanish, and 64-bit integers take two registers."""
    name, kinds, options = split_mnemonic(mnemonic)
    kinds = kinds or ["b32"]
    words = 2 if bits_of(kinds[-1]) == 64 else 1
    if name in ("mov", "cvta"):
        return Cost(1, ALU, 1) if inputs > 1 and words == 1 else FREE
    if name in COLLECTIVES:
        return Cost(1, latency=25)
    if "f64" in kinds and name not in ("selp", "neg", "abs"):
        count = 10 if name in ("div", "sqrt", "rcp") else 1
        return Cost(count, DOUBLE, count, 40 * count)
    if name == "cvt":
        integers = [kind in INTEGERS for kind in kinds]
        if all(integers):
            return Cost(1, ALU, 1) if kinds[-1][0] == "s" else FREE
        return Cost(1, SPECIAL, 1, 18) if any(integers) else Cost(1, ALU, 1)
    if name in ("div", "rem"):
        count, cycles = (5, 1) if kinds[0] in FLOATS else (22 * words**2, 3)
        return Cost(count, SPECIAL, cycles, 18 + 4 * count)
    if name in APPROXIMATE:
        return Cost(1 if "ftz" in options else 4, SPECIAL, 1, 22)
    if name in ("mul", "mad", "fma") or (name in ("add", "sub") and kinds[0] not in INTEGERS):
        return Cost(3 if words == 2 and kinds[0] in INTEGERS else words)
    if (name in ("neg", "abs") and kinds[0] in FLOATS) or kinds[0] == "pred":
        return FREE  # Folded into the instruction beside it.
    return Cost(words) if name in ("add", "shl") else Cost(words, ALU, words)
