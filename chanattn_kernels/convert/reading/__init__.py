"""Reads a forward into a graph, by running its code on stand-ins that can change nothing."""

from .reader import Doubt, Reading, read

__all__ = ["Doubt", "Reading", "read"]
