"""The plots in the docs: speed-up by shape, and share of copy bandwidth."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from chanattn_kernels.selfcheck.results import Results

from .report import PLAIN_BASELINES, ratio


def draw(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    device = results.about["device"]
    _by_shape(
        results,
        PLAIN_BASELINES,
        "speed-up over the fastest of eager PyTorch, torch.compile, torchvision and timm",
        (1, 2, 3, 5, 10, 20),
    ).savefig(folder / f"speedup-{device}.png")
    _by_shape(
        results,
        ("copy",),
        "speed as a share of copy_ moving the bytes that the op must move",
        (0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 1),
    ).savefig(folder / f"bandwidth-{device}.png")


def _by_shape(
    results: Results, baselines: tuple[str, ...], label: str, ticks: tuple[float, ...]
) -> Figure:
    rows = sorted(results.rows, key=lambda row: row["bytes"])
    labels = list(dict.fromkeys(row["case"] for row in rows))
    figure = Figure(figsize=(9, 1.6 + 0.2 * len(labels)), dpi=100, layout="constrained")
    axes = figure.subplots()
    for subject, marker in zip(
        dict.fromkeys(row["subject"] for row in rows), "osD^v*", strict=False
    ):
        mine = [row for row in rows if row["subject"] == subject]
        values = [ratio(row, baselines) or float("nan") for row in mine]
        axes.plot(
            values, [labels.index(row["case"]) for row in mine], marker, markersize=5, label=subject
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set_xlabel(label)
    axes.set_title(f"Forward plus backward: {results.about['hardware']}", fontsize=10)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return figure
