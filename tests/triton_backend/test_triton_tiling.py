"""Values on the paths that only some shapes, strides or settings take."""

import itertools

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels.backends import triton as triton_backend
from chanattn_kernels.backends.triton import rules
from chanattn_kernels.backends.triton.kernels.arithmetic import reciprocal
from chanattn_kernels.ops import Op
from tests.support.cases import CASES, MAIN_CASES, device_of, in_layout, over, over_layouts
from tests.support.judge import assert_accurate

DEVICE = device_of("triton")
SPLIT_CASES = {
    name: CASES[name]
    for name in (
        *("ghp", "pool-max", "pool-avg_max", "pool-moments", "scale", "mixed_scale", "gsaca"),
        *("gsaca-max", "meca-tensor", "se-gelu", "eca-even", "clocal", "fca"),
    )
}


@pytest.fixture(autouse=True)
def _on_triton():
    with ck.use_backend("triton"):
        yield


@pytest.fixture
def _three_splits(monkeypatch):
    """Splits strips that are too short for the rule to split, so that the interpreter is quick."""
    monkeypatch.setattr(rules, "split_count", lambda rule, strips, steps: min(steps, 3))
    with triton_backend.override(programs_per_processor=99):  # Keeps these launches apart.
        yield


@over(SPLIT_CASES)
@over_layouts
@pytest.mark.usefixtures("_three_splits")
def test_split_strips(case, layout):
    x, *others = case.inputs((2, 12, 19, 21), device=DEVICE, layout=layout)
    assert_accurate(case, [x.clamp(max=2), *others])  # Maxima that tie across the splits.


@pytest.mark.parametrize("name", ["pool-moments", "pool-avg_max"])
@pytest.mark.parametrize("odd_one", [1000.0, float("nan"), float("inf")])
@pytest.mark.usefixtures("_three_splits")
def test_split_statistics_far_from_zero(name, odd_one):
    x = 1000 + torch.randn(1, 4, 31, 33, device=DEVICE) / 8
    x[0, 1, 20, 20] = odd_one
    assert_accurate(lambda x: CASES[name](x)[:, 1], [x.requires_grad_()])


@over({name: MAIN_CASES[name] for name in MAIN_CASES if name not in ("ghp", "around-ghp")})
@pytest.mark.parametrize("variant", triton_backend.VARIANTS[1:])
def test_variants(case, variant):
    layout = "nhwc" if variant == "merged" else "nchw"
    with triton_backend.override(variant):
        assert_accurate(case, case.inputs((3, 12, 10, 11), device=DEVICE, layout=layout))


@pytest.mark.parametrize("name", ["gsaca", "meca-tensor", "clocal"])
def test_merged_variant_with_splits(name):
    case = CASES[name]
    with triton_backend.override("merged"):
        assert_accurate(case, case.inputs((1, 8, 66, 64), device=DEVICE, layout="nhwc"))


def test_the_rule_chooses_only_variants_that_cannot_race():
    card, settings = rules.Card(64, 6 << 20), rules.Override()
    chosen = [rules.choose(card, size << 20, settings).variant for size in (1, 4, 4096)]
    assert chosen == ["staged", "reversed", "reversed"]
    with pytest.raises(ValueError, match="variant"), triton_backend.override("tickets"):
        pass


@pytest.mark.parametrize("width", [*range(1, 20), 24, 32, 47])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_rows_of_any_width_start_anywhere_in_a_vector(width, dtype):
    case = CASES["around-ghp"]
    x, weight = case.inputs((1, 8, 3 + width % 3, width), dtype, DEVICE)
    assert_accurate(case, [(2 * x).round(), weight])


@over_layouts
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_one_near_tie_among_plain_windows(layout, dtype):
    x = -torch.rand(2, 8, 14, 14, device=DEVICE) - 1
    x[1, 3, 6, 6], x[1, 3, 7, 5] = 0, -1e-13
    assert_accurate(CASES["ghp"], [in_layout(x, layout).to(dtype).requires_grad_()])


@over({name: CASES[name] for name in ("gsaca", "se", "scale", "window")})
@over_layouts
@pytest.mark.parametrize("source", ["other layout", "channel slice", "odd slice", "expanded"])
def test_strides_of_dy(case, layout, source):
    inputs = case.inputs((2, 8, 5, 7), device=DEVICE, layout=layout)
    shape = case(*inputs).shape
    wider = in_layout(torch.randn(2, 16, *shape[2:], device=DEVICE), layout)
    grad = {
        "other layout": in_layout(wider[:, :8], "nchw" if layout == "nhwc" else "nhwc"),
        "channel slice": wider[:, 4:12],
        "odd slice": wider[:, 1::2],
        "expanded": wider[:1, :8, :1, :1].expand(shape),
    }[source]
    assert_accurate(case, inputs, grad)


@over({name: CASES[name] for name in ("gsaca", "meca-tensor", "se", "clocal", "mixed_scale")})
def test_each_gradient_on_its_own(case):
    inputs = case.inputs((2, 8, 2, 3), device=DEVICE)
    for wanted in inputs:
        assert_accurate(case, [t.detach().requires_grad_(t is wanted) for t in inputs])


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("se", (5, 300, 1, 2)),
        ("mixed", (5, 264)),
        ("gsamlp", (2, 131)),
        ("clocal", (9, 280, 1, 1)),
        ("grouped-plain", (530, 4)),
        ("eca", (270, 2, 1, 1)),
    ],
    ids=str,
)
def test_sums_longer_than_a_tile(name, shape):
    assert_accurate(CASES[name], CASES[name].inputs(shape, device=DEVICE))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("op", "name"),
    [
        (Op("ghp", "gsamlp", True), "gsaca"),
        (Op("max", "mixed", True, fusion="tensor"), "meca-tensor"),
        (Op("avg_max", "clocal", True), "clocal"),
        (Op("dct", "se", True), "se"),
        (Op("moments"), "ghp"),
        (Op("avg"), "ghp"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.pool,
)
def test_saved_state_is_as_declared_and_written_in_full(op, name, dtype, monkeypatch):
    x, *weights = (t.detach() for t in CASES[name].inputs((3, 6, 4, 5), dtype, DEVICE))
    inputs, states = (x, None, *weights), []
    plan = triton_backend.plan(op, inputs)
    for byte in (0, 255):
        monkeypatch.setattr(torch, "empty", lambda n, b=byte, **kind: torch.full((n,), b, **kind))
        states.append(plan.forward(inputs, None, True)[1])
    declared = triton_backend.empty_saved(op, inputs)
    for first, second, expected in zip(*states, declared, strict=True):
        assert (first.shape, first.dtype) == (expected.shape, expected.dtype)
        assert torch.equal(first, second)


def test_a_forward_that_keeps_nothing_gives_the_same():
    for case in MAIN_CASES.values():
        inputs, results = case.inputs((2, 8, 3, 3), device=DEVICE), []
        for keeps in (True, False):
            torch.manual_seed(0)
            with torch.set_grad_enabled(keeps):
                results.append(case(*inputs))
        assert torch.equal(*results)


def test_reciprocals_divide_exactly():
    divisors = [*range(1, 300), 65535, 2**20 + 1, 2**30 - 1, 2**31 - 1]
    for divisor, near in itertools.product(divisors, (0, 2**16, 2**31 - 1)):
        shift, multiplier = divmod(reciprocal(divisor), 2**32)
        edge = near // divisor * divisor
        for index in (max(edge - 1, 0), edge, near):
            assert index * multiplier >> shift == index // divisor
