"""Trains the runs of a table, and writes its report, result file and plot."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .. import processes
from ..planning import plan_run
from ..settings import Machine
from ..training import train
from .catalog import TABLES
from .curves import plot_curves
from .outcome import Outcome
from .report import markdown_table, verdicts


def run_table(
    name: str, seeds: Sequence[int] | None, backend: str, changes: dict[str, Any], machine: Machine
) -> None:
    """`changes` replace fields of every run's recipe. Finished runs are not trained again."""
    table = TABLES[name]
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
    stem.with_suffix(".md").write_text(report, encoding="utf-8")
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    plot_curves(table, outcomes, stem.with_suffix(".png"))
    print(f"\n{report}\nWrote {stem}.md, .json and .png")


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
