"""Markdown tables from result files. Every figure is a ratio within one run, or a plain time."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from chanattn_kernels.selfcheck.results import Results, Row

PLAIN_BASELINES = ("eager", "compiled", "torchvision", "timm")
LARGE_BYTES = 32 << 20  # A feature map of this size does not stay in cache between calls.
WORST_SHOWN = 8
MEMORY = ("kept for the backward, MiB", "peak, MiB")


def ratio(row: Row, baselines: Sequence[str], ours: str = "ours") -> float | None:
    """The time of the fastest of `baselines` over ours, or None if the row has none of them."""
    times = row["microseconds"]
    found = [times[baseline] for baseline in baselines if baseline in times]
    return min(found) / times[ours] if found and ours in times else None


def _if_large(baseline: str) -> Callable[[Row], float | None]:
    return lambda row: ratio(row, [baseline]) if row["bytes"] >= LARGE_BYTES else None


COLUMNS: dict[str, Callable[[Row], float | None]] = {
    "best PyTorch": lambda row: ratio(row, PLAIN_BASELINES),
    "eager": lambda row: ratio(row, ["eager"]),
    "compiled": lambda row: ratio(row, ["compiled"]),
    "compiled, with ours compiled too": lambda row: ratio(row, ["compiled"], "ours compiled"),
    "compiled, both replayed": lambda row: ratio(
        row, ["compiled, replayed", "max-autotune, replayed"], "ours, replayed"
    ),
    "ONNX Runtime": lambda row: ratio(row, ["onnxruntime"]),
    "`copy_`, large feature maps": _if_large("copy"),
    "`clone`, large feature maps": _if_large("clone"),
}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def summary(rows: list[Row]) -> str:
    """For each subject, the geometric mean of each speed-up, and its worst against any PyTorch."""
    columns = {name: of for name, of in COLUMNS.items() if any(map(of, rows))}
    if not {"eager", "compiled"} <= columns.keys():
        del columns["best PyTorch"]  # It would repeat the other column.
    lines = []
    for subject in dict.fromkeys(row["subject"] for row in rows):
        mine = [row for row in rows if row["subject"] == subject]
        found = [[value for value in map(of, mine) if value] for of in columns.values()]
        means = [f"{statistics.geometric_mean(values):.2f}×" if values else "" for values in found]
        lines.append([subject, len(mine), *means, f"{min(map(_against_best, mine)):.2f}×"])
    header = [f"speed-up over {name}" for name in columns]
    return table(["", "inputs", *header, "lowest speed-up"], lines)


def worst_cases(rows: list[Row]) -> str:
    lines = []
    for row in sorted(rows, key=_against_best)[:WORST_SHOWN]:
        times = row["microseconds"]
        baseline = min(times.keys() & PLAIN_BASELINES, key=times.get)
        lines.append(
            [
                row["subject"],
                row["mode"],
                row["case"],
                f"{times['ours']:.0f}",
                f"{times[baseline]:.0f} ({baseline})",
                f"{_against_best(row):.2f}×",
            ]
        )
    return table(["", "mode", "input", "ours, µs", "best PyTorch, µs", "speed-up"], lines)


def networks(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        stock, *others = row["models"]
        for other in others:
            shares = (f"{other[name] / stock[name]:.0%}" if stock[name] else "" for name in MEMORY)
            about = row["network"], row["mode"], row["case"], stock["step, ms"], other["model"]
            lines.append([*about, f"{other['speed-up over stock']:.2f}×", *shares])
    header = "", "mode", "input", "stock, ms", "model", "speed-up over stock"
    return table([*header, "memory kept, of stock", "peak memory, of stock"], lines)


def report(results: Results) -> str:
    about = ", ".join(f"{name} {value}" for name, value in results.about.items())
    if not results.rows:
        return f"{about}\n\nNothing was measured within the time limit."
    if "models" in results.rows[0]:
        return f"{about}\n\n{networks(results.rows)}"
    if "microseconds" not in results.rows[0]:
        header = list(dict.fromkeys(name for row in results.rows for name in row))
        lines = ([row.get(name, "") for name in header] for row in results.rows)
        return f"{about}\n\n{table(header, lines)}"
    parts = (about, "Worst cases", worst_cases(results.rows), "Speed-ups", summary(results.rows))
    return "\n\n".join(parts)


def _against_best(row: Row) -> float:
    return ratio(row, PLAIN_BASELINES) or 0.0
