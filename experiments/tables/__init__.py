"""Named tables of runs."""

from .catalog import TABLES
from .running import run_table

__all__ = ["TABLES", "run_table"]
