"""The two workspaces: what a forward saves, and scratch that lasts one call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...ops import (
    HARD_MAX_TAU,
    PAIR_POOLS,
    WEIGHT_NAMES,
    Inputs,
    Op,
    accumulation_dtype,
    leading_input,
)
from ..interface import Saved
from .steps import Buffer

_ALIGNMENT = 16
_COUNTING_POOLS = ("max", "avg_max")

# The regions of shape (N, C), then those of shape (N, hidden width).
_EXCITATION_REGIONS = {
    "gsamlp": (("blends", "z_slope", "theta_slope", "omega_slope"), ()),
    "mixed": (("w3_slope", "theta_slope"), ("hidden", "w1_slope", "w2_slope")),
    "se": (("gate_slope",), ("hidden", "hidden_slope")),
    "eca": (("gate_slope",), ()),
    "clocal": (("gate_slope",), ()),
}


def takes_hard_max(op: Op, dtype: torch.dtype) -> bool:
    """Whether the plain maximum may stand for a 3×3 window's value."""
    return op.tau <= HARD_MAX_TAU and dtype != torch.float64


def saved_regions(op: Op, inputs: Inputs) -> dict[str, Buffer]:
    """They leave no gaps, so the workspace is written in full. Sizes here may be symbolic."""
    lead = leading_input(inputs)
    batch, channels = lead.shape[:2]
    weights = dict(zip(WEIGHT_NAMES[op.excite], inputs[2:], strict=True))
    by_channel, by_hidden = _EXCITATION_REGIONS.get(op.excite, ((), ()))
    optional = {
        "pooled": op.pool and (op.excite or op.scale or op.pool in (*_COUNTING_POOLS, "moments")),
        "tie_shares": op.pool in _COUNTING_POOLS,
        "remainders": op.pool == "moments",
        "gate": op.excite and op.scale,
        "gate_slope": op.excite == "gsamlp" and op.scale,
        "fusion_slope": weights.get("fusion") is not None,
    }
    pairs = ("omega_slope", "fusion_slope", "pooled" if op.pool in PAIR_POOLS else "")
    counts = {
        name: batch * channels * (2 if name in pairs else 1)
        for name in (*by_channel, *filter(optional.get, optional))
    }
    if (w1 := weights.get("w1")) is not None:
        counts.update(dict.fromkeys(by_hidden, batch * w1.shape[0]))
    if (taps := weights.get("taps")) is not None:
        counts["filters"] = 3 * taps.shape[1]
    if op.pool == "ghp" and takes_hard_max(op, lead.dtype):
        counts["codes"] = batch * channels * ((lead.shape[2] + 2) // 3) * ((lead.shape[3] + 2) // 3)

    regions, start = {}, 0
    for name, count in counts.items():
        dtype = torch.uint16 if name == "codes" else accumulation_dtype(lead.dtype)
        regions[name] = Buffer("saved", dtype, start, start + count * dtype.itemsize)
        start = regions[name].stop
    return regions


def empty_saved(op: Op, inputs: Inputs) -> Saved:
    """An unwritten workspace like the one that forward keeps, if it keeps one."""
    last = list(saved_regions(op, inputs).values())[-1:]
    return [leading_input(inputs).new_empty((region.stop,), dtype=torch.uint8) for region in last]


class Memory:
    """Hands out the buffers of one direction of one op."""

    def __init__(self, op: Op, inputs: Inputs, keep: bool, needs: Sequence[bool] = ()) -> None:
        self.names = ("x", "z", *WEIGHT_NAMES[op.excite])
        self.inputs: dict[str, Tensor] = {
            name: given for name, given in zip(self.names, inputs, strict=True) if given is not None
        }
        self.wanted = [name for name, need in zip(self.names, needs, strict=False) if need]
        self.dtype = accumulation_dtype(leading_input(inputs).dtype)
        self.regions = saved_regions(op, inputs) if keep else {}
        self.scratch_bytes = 0

    def given(self, name: str) -> Buffer | None:
        """An input, unless it is an optional one that was left out."""
        return Buffer(name) if name in self.inputs else None

    def gradient(self, name: str) -> Buffer | None:
        """An input's gradient, unless nobody asked for it."""
        return Buffer(f"d{name}") if name in self.wanted else None

    def saved(self, name: str) -> Buffer | None:
        """A region that only the backward reads, unless nothing is kept."""
        return self.regions.get(name)

    def needed(self, name: str, count: int) -> Buffer:
        """A region that a later step reads, whether or not it is kept."""
        return self.regions.get(name) or self.scratch(count)

    def scratch(self, count: int) -> Buffer:
        start = -(-self.scratch_bytes // _ALIGNMENT) * _ALIGNMENT
        self.scratch_bytes = start + count * self.dtype.itemsize
        return Buffer("scratch", self.dtype, start, self.scratch_bytes)
