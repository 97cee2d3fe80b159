"""The networks have the papers' sizes, and train from the command line."""

import copy
import functools
import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from experiments.networks import BLOCK_OPTIONS, NETWORKS, build_network
from experiments.networks.building import fit_attention
from experiments.recipes import RECIPES
from experiments.settings import Attention
from experiments.tables import TABLES


@functools.cache
def skeleton(name):
    network = NETWORKS[name]
    recipe = RECIPES[network.recipe]
    classes = {"cifar100": 100, "voc": 21}.get(recipe.data, 10)
    return network.build(classes, recipe.image_size).to("meta")


def fitted(name, attention):
    return fit_attention(copy.deepcopy(skeleton(name)), NETWORKS[name], attention)


def parameters(name, attention):
    return sum(weight.numel() for weight in fitted(name, attention).parameters())


@pytest.mark.parametrize(
    ("name", "bare", "added"),
    [
        ("efficientnet-b0", 3_499_108, (627_200, 430_080, 613_760, 1_632_860)),
        ("regnet-y-800mf", 4_879_844, (840_576, 221_952, 704_416, 2_490_072)),
        ("ssdlite320", 1_649_980, (816_000, 303_840, 747_552, 2_459_240)),
        ("resnet50-half", 5_995_140, (1_257_472, 724_992, 1_184_768, 3_474_096)),
        ("retinanet", 14_541_825, (1_257_472, 724_992, 1_184_768, 3_474_096)),
    ],
)
def test_exact_parameter_counts(name, bare, added):
    assert parameters(name, Attention("none")) == bare
    blocks = ("se", "gsaca", "meca", "gsop")
    assert tuple(parameters(name, Attention(block)) - bare for block in blocks) == added


@pytest.mark.parametrize("name", ["zhu-3", "zhu-4", "zhu-6", "zhu-7"])
def test_every_printed_parameter_count(name):
    rows = TABLES[name].rows
    ours = [round(parameters(row.network, row.attention) / 1e6, 3) for row in rows]
    assert ours == [row.paper[-1] for row in rows]


@pytest.mark.parametrize(
    ("name", "size", "printed"),
    [("efficientnet-b0", 32, 0.119), ("regnet-y-800mf", 32, 0.266), ("resnet50-half", 224, 16.327)],
)
def test_inferred_strides_give_the_printed_operation_counts(name, size, printed):
    model = fitted(name, Attention("none")).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.empty(1, 3, size, size, device="meta"))
    assert counter.get_total_flops() / 2e9 == pytest.approx(printed, rel=0.03)


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("plain-cnn", [32, 64, 128, 128]),
        ("all-cnn", [64, 64, 64, 128, 128, 128, 128]),
        ("small-resnet", [32, 64, 128, 128]),
    ],
)
def test_li_blocks_have_the_sizes_of_the_tables(name, widths):
    def shapes(block, suffix):
        weights = fitted(name, Attention(block)).named_parameters()
        return [weight.shape for key, weight in weights if key.endswith(suffix)]

    assert shapes("se", ".w1") == [(width // 8, width) for width in widths]
    assert shapes("clocal", ".taps") == [(width // 4, width // 8) for width in widths]


def test_options_reach_every_block():
    attention = Attention("meca", pool="max", fusion="mul", reduction=4, group_width=8)
    blocks = [m for m in build_network("tiny-cnn", attention, 10, 28).modules() if hasattr(m, "w3")]
    found = [(block.pool, block.fusion, block.rd_channels, block.groups) for block in blocks]
    assert found == [("max", "mul", 8, 4), ("max", "mul", 8, 4), ("max", "mul", 16, 8)]


def test_boxes_stay_in_fp32_under_autocast():
    model = build_network("ssdlite320", Attention("none"), 21, 64).eval()
    anchors = []
    model.anchor_generator.register_forward_hook(lambda _, __, output: anchors.extend(output))
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        (found,) = model([torch.rand(3, 64, 64)])
    assert anchors[0].dtype == found["boxes"].dtype == torch.float32


# Every network and every block appears; all 88 pairs would take minutes.
PAIRS = [
    ("efficientnet-b0", "gsaca"),
    ("regnet-y-800mf", "meca"),
    ("resnet50-half", "se"),
    ("ssdlite320", "meca"),
    ("retinanet", "clocal"),
    ("plain-cnn", "clocal"),
    ("all-cnn", "clocal"),
    *(("small-resnet", block) for block in BLOCK_OPTIONS),
]


@pytest.mark.parametrize(("name", "block"), PAIRS)
def test_takes_training_steps(name, block, command, checkpoint):
    size = 64 if NETWORKS[name].task == "detection" else 16
    command(f"train {name} {block} --epochs 1 --batch-size 2 --train-images 4 --image-size {size}")
    state = checkpoint()
    assert all(map(math.isfinite, state["result"]["history"][0].values()))
    assert all(tensor.isfinite().all() for tensor in state["model"].values())
    # An optimizer keeps state only for weights that have had a gradient.
    optimizer = state["optimizer"]
    assert len(optimizer["state"]) == sum(len(each["params"]) for each in optimizer["param_groups"])
