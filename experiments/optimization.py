"""The optimizers and learning rate schedules that recipes name."""

import functools
from collections.abc import Callable
from typing import Any

import timm.optim
import torch
from torch import nn

from .recipes import Recipe


class LayerAdaptiveLion(timm.optim.Lion):
    """Lion with LAMB's layer adaptation: a weight's step has the length `lr · ‖weight‖`.

    Vectors (biases and scales) take Lion's own step: one that starts at zero would hardly move.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        starts = [
            (weight, weight.clone(), group["lr"])
            for group in self.param_groups
            for weight in group["params"]
            if weight.ndim > 1
        ]
        loss = super().step(closure)
        for weight, start, rate in starts:
            change = weight - start
            wanted, taken = rate * start.norm(), change.norm()
            trust = torch.where((wanted > 0) & (taken > 0), wanted / taken, 1.0)
            weight.copy_(start.addcmul_(change, trust))
        return loss


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "lion": LayerAdaptiveLion,
    "adam": torch.optim.Adam,
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9),
}


def build_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    filters = [weight for weight in model.parameters() if weight.ndim == 4]
    others = [weight for weight in model.parameters() if weight.ndim != 4]
    # The penalty l2·w² has the gradient 2·l2·w.
    groups = [{"params": filters, "weight_decay": 2 * recipe.conv_l2}, {"params": others}]
    return OPTIMIZERS[recipe.optimizer](groups, lr=recipe.learning_rate)


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """The rate of a step, counted from 1. It has no state, so a resumed run needs none."""
    if recipe.schedule == "staircase":
        return recipe.learning_rate * 0.94 ** ((step - 1) // (2 * steps_per_epoch))
    done = step / (recipe.epochs * steps_per_epoch)
    if done < recipe.warmup:
        return recipe.learning_rate * done / recipe.warmup
    decayed = min(1.0, (done - recipe.warmup) / (recipe.decay_end - recipe.warmup))
    if recipe.schedule == "inverse":
        return recipe.learning_rate / (1 + (1 / recipe.floor - 1) * decayed)
    return recipe.learning_rate * (1 - (1 - recipe.floor) * decayed)
