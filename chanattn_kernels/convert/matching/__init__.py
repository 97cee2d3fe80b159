"""Finds the parts of a graph for which the kernels have an op."""

from .blocks import Block, find_blocks, find_unpooled_gates
from .sites import Site, Tail, find_sites

__all__ = ["Block", "Site", "Tail", "find_blocks", "find_sites", "find_unpooled_gates"]
