"""Rows as text."""

from collections.abc import Sequence

from .results import Row


def aligned(rows: Sequence[Row]) -> str:
    """Under their keys as headings, with the first column to the left and the rest to the right."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [header, *([str(row.get(name, "")) for name in header] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]) for line in lines
    )
