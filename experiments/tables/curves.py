"""The plot of a table's learning curves."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..tasks import METRICS
from .catalog import Table
from .outcome import Outcome


def plot_curves(table: Table, outcomes: list[Outcome]) -> bytes:
    """For each network, the training loss beside the table's first metric, as a PNG file."""
    networks = list(dict.fromkeys(outcome.row.network for outcome in outcomes))
    blocks = list(dict.fromkeys(outcome.block for outcome in outcomes))
    quantities = {"loss": "Training loss", table.metrics[0]: METRICS[table.metrics[0]]}
    figure = Figure(figsize=(10, 4 * len(networks)), layout="constrained")
    figure.suptitle(table.title, parse_math=False)
    for network, panels in zip(
        networks, figure.subplots(len(networks), 2, squeeze=False), strict=True
    ):
        for axes, (quantity, label) in zip(panels, quantities.items(), strict=True):
            for outcome in (each for each in outcomes if each.row.network == network):
                curve = outcome.curve(quantity)
                axes.plot(
                    range(1, len(curve) + 1),
                    curve,
                    ".--" if outcome.row.on_reference else ".-",
                    color=f"C{blocks.index(outcome.block)}",
                    label=outcome.block + (" (reference)" if outcome.row.on_reference else ""),
                )
            axes.set(title=network, xlabel="Epoch", ylabel=label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        panels[0].legend(fontsize="small")
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=120)
    return content.getvalue()
