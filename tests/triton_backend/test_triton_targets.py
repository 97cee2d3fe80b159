"""Every kernel for every target: accurate where it can be simulated, and with no spills."""

import pytest
import torch

import ptxsim
from tests.support.backends import simulating
from tests.support.cases import CASES, over_layouts
from tests.support.judge import assert_accurate
from tests.triton_backend.launches import all_launches_of, assert_fits, unwritten_inputs

SPLIT = (2, 48, 57, 56)

# Between them, these launch every kernel in each layout. Sides leave each remainder of 3.
EVERY_KERNEL = [
    ("gsaca", (8, 96, 14, 15), torch.bfloat16),
    ("meca-tensor", SPLIT, torch.float32),
    ("clocal", SPLIT, torch.float16),
    ("ghp", (2, 12, 19, 21), torch.float32),
    ("meca", (3, 20, 5, 7), torch.float32),
    ("eca", (3, 20, 5, 7), torch.float32),
    ("eca-even", (3, 20, 5, 7), torch.float32),
    ("clocal", (3, 100, 5, 7), torch.float32),
    ("fca", (3, 20, 5, 7), torch.float32),
    ("se-gelu", (4, 256, 3, 3), torch.float64),
    ("pool-moments", SPLIT, torch.float32),
    ("pool-dct", SPLIT, torch.float16),
    ("scale", (2, 16, 14, 15), torch.float32),
    ("grouped", (20, 48, 1, 1), torch.float32),
    ("eca", (4, 48, 3, 3), torch.float32),
    ("window", (8, 96, 13, 14), torch.bfloat16),
]


def over_gpus(names):
    marks = {name: [] if name == "a5000" else [pytest.mark.targets] for name in names}
    return pytest.mark.parametrize("gpu", [pytest.param(name, marks=marks[name]) for name in names])


over_kernels = pytest.mark.parametrize(
    ("name", "shape", "dtype"), EVERY_KERNEL, ids=[name for name, *_ in EVERY_KERNEL]
)


def dtype_for(gpu, dtype):
    """The back end refuses bf16 on sm_75."""
    return torch.float16 if (gpu, dtype) == ("rtx2080ti", torch.bfloat16) else dtype


@over_kernels
@over_layouts
@over_gpus(ptxsim.GPUS)
def test_accuracy(gpu, layout, name, shape, dtype):
    weights = torch.promote_types(dtype, torch.float32)
    inputs = CASES[name].inputs(shape, dtype_for(gpu, dtype), layout=layout, weights=weights)
    with simulating(gpu) as launches:
        assert_accurate(CASES[name], inputs)
    assert launches


@over_kernels
@over_layouts
@over_gpus(ptxsim.TARGETS)
def test_no_spills(gpu, layout, name, shape, dtype):
    inputs = unwritten_inputs(name, shape, dtype_for(gpu, dtype), layout)
    assert_fits(all_launches_of(name, inputs, gpu))


@over_layouts
def test_the_list_has_every_kernel_that_a_case_launches(layout):
    def names(name, inputs):
        return {launch.name for launch in all_launches_of(name, inputs)}

    missing = set()
    for name, case in CASES.items():  # The accuracy tests compile these too.
        missing |= names(name, case.inputs((3, 20, 5, 7), layout=layout))
    for name, shape, dtype in EVERY_KERNEL:
        missing -= names(name, unwritten_inputs(name, shape, dtype, layout))
    assert not missing
