"""Schedules, optimizers and metrics, against values worked out by hand."""

import pytest
import torch
from torch import nn

from experiments.optimization import LayerAdaptiveLion, build_optimizer, learning_rate
from experiments.recipes import RECIPES
from experiments.tasks import Classification, Detection


@pytest.mark.parametrize(
    ("name", "warm", "decayed", "peak", "floor"),
    [
        ("zhu-lion", 390, 21450, 2e-3, 0.1),
        ("zhu-adam", 390, 21450, 2e-3, 0.1),
        ("zhu-sgd", 390, 21450, 0.2, 0.01),
        ("zhu-ssdlite", 133, 7315, 2e-3, 0.1),
        ("zhu-retinanet", 267, 7209, 2e-3, 0.1),
    ],
)
def test_zhu_schedules_turn_at_the_papers_steps(name, warm, decayed, peak, floor):
    steps = (1, warm, (warm + decayed) // 2, decayed, decayed + 1000)
    factors = [learning_rate(RECIPES[name], step, steps_per_epoch=warm) / peak for step in steps]
    assert factors == pytest.approx([1 / warm, 1, 2 / (1 + 1 / floor), floor, floor])


def test_li_decays_every_second_epoch():
    rates = [learning_rate(RECIPES["li"], step, 10) for step in (1, 20, 21, 41)]
    assert rates == pytest.approx([0.01, 0.01, 0.0094, 0.008836])


def test_li_penalizes_only_convolution_weights():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Linear(1, 1))
    filters, others = build_optimizer(model, RECIPES["li"]).param_groups
    assert [id(weight) for weight in filters["params"]] == [id(model[0].weight)]
    assert (filters["weight_decay"], others["weight_decay"]) == (2e-4, 0)


def test_layer_adaptive_lion():
    weights = [torch.tensor(each) for each in ([[3.0, 0], [0, 4]], [[1.0]], [[0.0]], [5.0])]
    for weight, gradient in zip(
        weights, ([[1.0, -2], [3, -4]], [[0.0]], [[7.0]], [7.0]), strict=True
    ):
        weight.grad = torch.tensor(gradient)
    LayerAdaptiveLion(weights, lr=0.1).step()
    # The first has length 5 and its signs length 2, so each element moves by 0.1 · 5 / 2.
    expected = ([[2.75, 0.25], [-0.25, 4.25]], [[1.0]], [[-0.1]], [4.9])
    torch.testing.assert_close(weights, [torch.tensor(each) for each in expected])


def test_classification_errors():
    pairs = [([0, 1, 2, 3, 4], label) for label in (0, 1, 4, 5)]
    assert Classification().score(pairs) == {"accuracy": 25, "top1_error": 75, "top5_error": 25}


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([[10, 10, 20, 20]], (100, 100, 100)),
        ([[50, 50, 60, 60], [10, 10, 20, 20]], (100, 100, 100)),  # The first is the difficult one.
        ([[30, 30, 40, 40], [10, 10, 20, 20]], (50, 50, 50)),
        ([[10, 10, 20, 16.2]], (30, 100, 0)),  # An overlap of 0.62 passes three thresholds of ten.
        ([], (0, 0, 0)),
    ],
)
def test_coco_metrics(boxes, expected):
    truth = {"boxes": [[10, 10, 20, 20], [50, 50, 60, 60]], "labels": [3, 3], "difficult": [0, 1]}
    found = {"boxes": boxes, "labels": [3] * len(boxes), "scores": [0.9, 0.8][: len(boxes)]}
    assert tuple(Detection().score([(found, truth)]).values()) == pytest.approx(expected)
