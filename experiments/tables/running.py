"""Trains the runs of a table, and writes its report, result file and plot."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import processes
from ..networks import NETWORKS
from ..planning import plan_run
from ..recipes import RECIPES
from ..settings import Machine
from ..training import train
from ..writing import write_whole
from .catalog import TABLES, Table
from .curves import plot_curves
from .outcome import Outcome
from .report import markdown_table, verdicts


def run_table(
    name: str, seeds: Sequence[int] | None, backend: str, changes: dict[str, Any], machine: Machine
) -> None:
    """`changes` replace fields of every run's recipe. Finished runs are not trained again."""
    table = _for_data(TABLES[name], changes.get("data"))
    seeds = list(dict.fromkeys(seeds or table.seeds))
    outcomes = [
        Outcome(row, "reference" if row.on_reference else backend, []) for row in table.rows
    ]
    recipes = {}
    for seed in seeds:  # Outermost, so that a slow spell of the machine falls on all rows alike.
        for outcome in outcomes:
            row = outcome.row
            run = plan_run(row.network, row.attention, row.recipe, changes, outcome.backend, seed)
            recipes[run.recipe_name] = asdict(run.recipe)
            outcome.results.append(train(run, machine))
    if processes.rank() != 0:
        return

    environments = _environments(outcomes)
    notes = [f"Seeds: {', '.join(map(str, seeds))}."]
    if len(seeds) > 1:
        notes.append("Figures are the mean ± the standard deviation over the seeds.")
    if changes:
        notes.append(f"Changed from the table's recipe: {_listed(changes)}.")
    notes += verdicts(table, outcomes)
    notes += [f"Ran on: {_listed(environment)}." for environment in environments]
    bullets = "\n".join(f"- {note}" for note in notes)
    report = f"## {table.title}\n\n{markdown_table(table, outcomes)}\n\n{bullets}\n"
    record = {
        "table": name,
        "environments": environments,
        "precision": machine.precision,
        "channels_last": machine.channels_last,
        "processes": processes.count(),
        "recipes": recipes,
        "seeds": seeds,
        "rows": [_row_record(outcome, table.metrics) for outcome in outcomes],
    }
    stem = machine.out / name
    write_whole(
        {
            stem.with_suffix(".md"): report.encode(errors="replace"),
            stem.with_suffix(".json"): f"{json.dumps(record, indent=1)}\n".encode(),
            stem.with_suffix(".png"): plot_curves(table, outcomes),
        }
    )
    print(f"\n{report}\nWrote {stem}.md, .json and .png")


def _for_data(table: Table, data: str | None) -> Table:
    row = table.rows[0]
    own = RECIPES[row.recipe or NETWORKS[row.network].recipe].data
    # voc-all is the other reading of the paper's own training set.
    if data is None or data == own or (own, data) == ("voc", "voc-all"):
        return table
    return table.on_other_data(Path(data).expanduser().resolve().name)


def _environments(outcomes: list[Outcome]) -> list[dict[str, Any]]:
    results = (result for outcome in outcomes for result in outcome.results)
    distinct = {_listed(each): each for result in results for each in result["environments"]}
    return list(distinct.values())


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def _row_record(outcome: Outcome, metrics: tuple[str, ...]) -> dict[str, Any]:
    return {
        "network": outcome.row.network,
        "block": outcome.block,
        "backend": outcome.backend,
        "parameters": outcome.parameters,
        "seconds_per_epoch": round(outcome.seconds_per_epoch, 3),
        **{metric: [round(value, 3) for value in outcome.finals(metric)] for metric in metrics},
    }
