"""A finished table as Markdown."""

from ..tasks import METRICS
from .catalog import Table
from .outcome import Outcome


def markdown_table(table: Table, outcomes: list[Outcome]) -> str:
    rows = [_cells(table, outcome) for outcome in outcomes]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(table: Table, outcome: Outcome) -> dict[str, str]:
    cells = {"Network": outcome.row.network, "Block": outcome.block, "Back end": outcome.backend}
    ours = {METRICS[metric]: _mean_and_spread(outcome, metric) for metric in table.metrics}
    ours["Parameters (M)"] = f"{outcome.parameters / 1e6:.3f}"
    for index, (heading, value) in enumerate(ours.items()):
        cells[heading] = value
        if index < len(outcome.row.paper):
            cells[f"{heading}, paper"] = f"{outcome.row.paper[index]:g}"
    return cells | {"Seconds per epoch": f"{outcome.seconds_per_epoch:.2f}"}


def _mean_and_spread(outcome: Outcome, metric: str) -> str:
    spread = outcome.spread(metric)
    return f"{outcome.mean(metric):.2f}" + ("" if spread is None else f" ± {spread:.2f}")


def verdicts(table: Table, outcomes: list[Outcome]) -> list[str]:
    """For each block that ran twice, whether the kernels match the reference."""
    fused = {(each.row.network, each.block): each for each in outcomes if not each.row.on_reference}
    return [
        f"{each.block}: {_verdict(fused[each.row.network, each.block], each, table.metrics[0])}."
        for each in outcomes
        if each.row.on_reference
    ]


def _verdict(fused: Outcome, reference: Outcome, metric: str) -> str:
    if fused.backend == "reference":
        return "not compared, since no kernels ran"
    difference = fused.mean(metric) - reference.mean(metric)
    spreads = [
        each for each in (fused.spread(metric), reference.spread(metric)) if each is not None
    ]
    gap = f"{fused.backend} minus reference is {difference:+.2f} points"
    if not spreads:
        return f"{gap}; one seed gives no spread to judge that by"
    place = "within" if abs(difference) <= max(spreads) else "OUTSIDE"
    return f"{gap}, {place} the spread of {max(spreads):.2f}"
