"""What can be known of the kernels' speed with no card: launches, spills, widths and counts."""

import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import chanattn_kernels as ck
from chanattn_kernels.backends import planning
from chanattn_kernels.backends import triton as triton_backend
from tests.support.cases import over_layouts
from tests.support.stand_in import SHARED_BYTES, TARGETS, compile_only
from tests.triton_backend.compiling import (
    all_launches_of,
    launches_of,
    unwritten_inputs,
    without_interpreter,
)
from tests.triton_backend.instruction_count import (
    ARCH,
    BUDGET,
    SHAPES,
    is_map_pass,
    per_element_read,
)

SPLIT = (2, 96, 56, 56)

# Between them, these use every stage.
EVERY_STAGE = [
    ("gsaca", SHAPES[1], torch.bfloat16, "nchw"),
    ("meca-tensor", SPLIT, torch.float32, "nhwc"),
    ("clocal", SPLIT, torch.float16, "nchw"),
    ("se-gelu", (4, 256, 3, 3), torch.float64, "nhwc"),
    ("pool-moments", SPLIT, torch.float32, "nchw"),
    ("pool-dct", SPLIT, torch.float16, "nhwc"),
    ("window", SHAPES[1], torch.bfloat16, "nhwc"),
]

# The passes that miss the instruction budget, with the count that each must not rise above.
KNOWN_MISSES = {
    ("squeeze", "ghp", "nchw", 7): 27,
    ("squeeze", "ghp", "nchw", 28): 23,
    ("squeeze", "ghp", "nhwc", 7): 24,
    ("ghp_gradient_by_vector", "ghp", "nchw", 7): 48,
    ("ghp_gradient_by_vector", "ghp", "nchw", 14): 48,
    ("ghp_gradient_by_vector", "ghp", "nchw", 28): 42,
    ("ghp_gradient_by_vector", "ghp", "nchw", 56): 27,
    ("squeeze", "avg_max", "nchw", 7): 27,
    ("squeeze", "avg_max", "nchw", 28): 25,
    ("squeeze", "avg_max", "nhwc", 7): 23,
    ("squeeze", "avg_max", "nhwc", 28): 30,
}


def assert_fits(launches):
    for launch in launches:
        registers, spilled = launch.binary.resources
        assert registers > 0
        assert spilled == 0, f"{launch.name} spills {spilled} bytes"
        assert launch.binary.shared_bytes <= SHARED_BYTES, launch.name


@pytest.mark.parametrize("arch", TARGETS)
@without_interpreter
def test_every_stage_compiles_without_spills(arch):
    for name, *description in EVERY_STAGE:
        assert_fits(all_launches_of(name, unwritten_inputs(name, *description), arch))


@pytest.mark.parametrize(
    ("name", "shape", "layout"),
    [
        ("gsaca", (65536, 8, 1, 1), "nchw"),
        ("se", (32, 2048, 2, 2), "nchw"),
        ("ghp", (1, 8, 2048, 2048), "nchw"),
        ("pool-moments", (1, 8, 2048, 2048), "nhwc"),
        ("eca", (2, 1, 5, 7), "nchw"),
        ("gsaca-avg", (2, 1009, 5, 7), "nhwc"),
        ("se", (32, 3840, 7, 7), "nhwc"),
        ("ghp", (2049, 256, 64, 64), "nhwc"),
        ("ghp", (1, 8, 16384, 16400), "nchw"),
        ("ghp-soft", SHAPES[1], "nchw"),
    ],
    ids=str,
)
@without_interpreter
def test_extreme_shapes_fit_grids_and_shared_memory(name, shape, layout):
    """The stand-in refuses a grid that a card would."""
    forward, backward = launches_of(name, unwritten_inputs(name, shape, layout=layout))
    assert_fits(forward + backward)
    if shape[2] >= 2048:
        assert forward[0].grid[0] >= 128, "too few programs for the card"


@pytest.mark.parametrize(("variant", "counts"), [("merged", (2, 4)), ("per_sample", (1, 3))])
@without_interpreter
def test_variants_compile_into_fewer_launches(variant, counts):
    with triton_backend.override(variant):
        forward, backward = launches_of(
            "gsaca", unwritten_inputs("gsaca", SHAPES[1], layout="nhwc")
        )
    assert (len(forward), len(backward)) == counts
    assert_fits(forward + backward)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.names.add(operator.__name__.split(".")[0])
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize(
    ("name", "most_forward", "most_backward"),
    [("gsaca", 3, 4), ("eca", 3, 4), ("clocal", 3, 4), ("meca", 4, 5), ("se", 4, 5)],
)
@pytest.mark.parametrize("shape", [SHAPES[1], SPLIT], ids=str)
@without_interpreter
def test_launch_counts(name, shape, most_forward, most_backward):
    forward, backward = launches_of(name, unwritten_inputs(name, shape))
    assert len(forward) <= most_forward
    assert len(backward) <= most_backward


@without_interpreter
def test_pytorch_only_allocates():
    planning.plans.clear()
    x, *weights = inputs = unwritten_inputs("gsaca", SHAPES[1])
    launches_of("gsaca", inputs)
    (plan,) = planning.plans.values()
    given, noise, dy = (x, None, *weights), torch.empty(x.shape[:2]), torch.empty_like(x)
    with compile_only(86):
        for _ in range(2):  # The first call with a driver also makes views, to compile with.
            with Operators() as operators:
                _, saved = plan.forward(given, noise, True)
                plan.backward(given, noise, saved, dy, [t is not None for t in given])
    assert operators.names == {"empty", "empty_like"}


@pytest.mark.parametrize(
    ("name", "wanted", "expected"),
    [
        ("scale", 0, ["scale"]),
        ("scale", 1, ["squeeze"]),
        ("se", 0, ["squeeze", "linear", "linear", "map_gradient"]),
        ("se", 3, ["squeeze", "weight_gradient"]),
    ],
)
@without_interpreter
def test_no_work_for_unwanted_gradients(name, wanted, expected):
    inputs = unwritten_inputs(name, SHAPES[1])
    inputs = [tensor.requires_grad_(index == wanted) for index, tensor in enumerate(inputs)]
    assert [launch.name for launch in launches_of(name, inputs)[1]] == expected


@pytest.mark.parametrize("name", ["around-ghp", "around-avg", "around-avg_max"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@over_layouts
@without_interpreter
def test_map_passes_are_wide_and_lean(name, shape, layout):
    inputs = unwritten_inputs(name, shape, layout=layout)
    for launch in filter(is_map_pass, all_launches_of(name, inputs, ARCH)):
        pool = launch.arguments[-1].pool
        count, opcodes = per_element_read(launch, inputs[0].numel())
        # Only the map and the windows' codes have 16-bit elements. One pass gathers the codes.
        assert "LDG.E.128" in opcodes, launch.name
        if launch.name != "squeeze":
            assert {opcode for opcode in opcodes if opcode.startswith("STG")} == {"STG.E.128"}
        if launch.name != "ghp_gradient_by_vector":
            assert not opcodes & {"LDG.E.U16", "LDG.E.64"}, launch.name
        limit = KNOWN_MISSES.get((launch.name, pool, layout, shape[2]), BUDGET)
        assert count < limit, f"{launch.name} for {pool!r} takes {count:.1f} instructions"


@over_layouts
@without_interpreter
def test_a_hundred_map_sizes_share_few_kernels(layout):
    block, sizes, binaries = ck.GSACA(64), random.Random(0), set()
    with compile_only(86) as launches, ck.use_backend("triton"):
        for _ in range(100):
            shape = (2, 64, sizes.randint(20, 200), sizes.randint(20, 200))
            x = unwritten_inputs("ghp", shape, torch.float32, layout)[0]
            block(x).backward(torch.empty_like(x))
            binaries.update(launch.binary for launch in launches)
    assert len(binaries) <= 40, f"{len(binaries)} compilations"


@without_interpreter
def test_other_strides_of_dy_compile():
    for layout in ("nchw", "nhwc"):
        inputs = unwritten_inputs("around-ghp", SHAPES[1], layout=layout)
        launches = launches_of("around-ghp", inputs, 86, lambda y: y.new_ones(()).expand(y.shape))
        assert_fits(launches[1])
