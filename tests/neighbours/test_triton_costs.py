"""What the Triton kernels move and compile for a block with its neighbours, on each target."""

import random

import pytest
import torch

import ptxsim
from tests.support.backends import compiling_for, simulating
from tests.support.cases import over_layouts
from tests.support.layers import assert_layer_accurate, layer_and_inputs, over_layers
from tests.triton_backend.launches import assert_fits
from tests.triton_backend.test_triton_targets import dtype_for, over_gpus

# Between them, these have each kind of prologue and epilogue.
over_kinds = over_layers(["mbconv", "meca", "residual"])
SHAPE = (4, 32, 14, 15)


def step(layer, inputs):
    y = layer(*inputs)
    torch.autograd.grad(y, [*inputs, *layer.parameters()], torch.ones_like(y))


@pytest.mark.parametrize(
    ("kind", "most_passes", "most_launches"),
    [("mbconv", 9, 11), ("resnet", 11, 10), ("norm_act", 8, 6)],
)
@over_layouts
def test_passes_and_launches(kind, most_passes, most_launches, layout):
    layer, inputs = layer_and_inputs(kind, shape=(2, 16, 56, 56), layout=layout)
    with simulating() as launches:
        step(layer, inputs)
    size = inputs[0].nbytes
    maps = [span for launch in launches for span in launch.spans if span.end - span.begin == size]
    moved = sum(sum(span.loaded) + sum(span.stored) for span in maps)
    assert 5 <= moved / size <= most_passes
    assert len(launches) <= most_launches


@over_kinds
@over_layouts
@over_gpus(ptxsim.GPUS)
def test_accuracy(gpu, layout, kind):
    dtype = dtype_for(gpu, torch.bfloat16)
    with simulating(gpu) as launches:
        assert_layer_accurate(*layer_and_inputs(kind, shape=SHAPE, dtype=dtype, layout=layout))
    assert launches


@over_kinds
@over_layouts
@over_gpus(ptxsim.TARGETS)
def test_no_spills(gpu, layout, kind):
    dtype = dtype_for(gpu, torch.bfloat16)
    with compiling_for(gpu) as launches:
        step(*layer_and_inputs(kind, shape=SHAPE, dtype=dtype, layout=layout))
    assert_fits(launches)


@pytest.mark.targets
@over_layouts
def test_many_sizes_share_few_kernels(layout):
    sizes = random.Random(0)
    with compiling_for("a5000") as launches:
        for _ in range(50):
            shape = (2, 64, sizes.randint(20, 100), sizes.randint(20, 100))
            step(*layer_and_inputs("mbconv", shape=shape, layout=layout))
    assert 0 < len({launch.binary for launch in launches}) <= 40
