"""The networks, each with any attention block."""

from .building import BLOCK_OPTIONS, build_network
from .catalog import NETWORKS

__all__ = ["BLOCK_OPTIONS", "NETWORKS", "build_network"]
