"""From names and options to a run."""

from dataclasses import replace
from typing import Any

from .networks import NETWORKS
from .recipes import RECIPES
from .settings import Attention, Run


def plan_run(
    network: str,
    attention: Attention,
    recipe_name: str | None,
    changes: dict[str, Any],
    backend: str,
    seed: int,
) -> Run:
    """With no `recipe_name`, the network's own recipe. `changes` replace fields of the recipe."""
    recipe_name = recipe_name or NETWORKS[network].recipe
    recipe = RECIPES[recipe_name]
    if changes.get("data", recipe.data) != recipe.data:
        recipe = replace(recipe, train_images=None)  # That limit was meant for the recipe's data.
    return Run(network, attention, recipe_name, replace(recipe, **changes), backend, seed)
