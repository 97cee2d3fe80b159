"""Values on the paths that only some shapes, strides or settings take."""

import pytest
import torch

from tests.support.backends import TRITON_DEVICE as DEVICE
from tests.support.backends import compiling_for
from tests.support.cases import CASES, MAIN_CASES, in_layout, over, over_layouts
from tests.support.judge import assert_accurate
from tests.triton_backend.launches import all_launches_of, assert_fits, unwritten_inputs

pytestmark = pytest.mark.usefixtures("triton_device")

SPLIT = (2, 12, 99, 101)  # So few planes fill a GPU only if each is split between programs.
SPLIT_CASES = {
    name: CASES[name]
    for name in (
        *("ghp", "pool-max", "pool-avg_max", "pool-moments", "scale", "mixed_scale", "gsaca"),
        *("gsaca-max", "meca-tensor", "se-gelu", "eca-even", "clocal", "fca"),
    )
}


@over(SPLIT_CASES)
@over_layouts
def test_split_strips(case, layout):
    x, *others = case.inputs(SPLIT, device=DEVICE, layout=layout)
    assert_accurate(case, [x.clamp(max=2), *others])  # Maxima that tie across the splits.


@pytest.mark.parametrize("name", ["pool-moments", "pool-avg_max"])
@pytest.mark.parametrize("odd_one", [1000.0, float("nan"), float("inf")])
def test_split_statistics_far_from_zero(name, odd_one):
    x = 1000 + torch.randn(SPLIT, device=DEVICE) / 8
    x[0, 1, 20, 20] = odd_one
    assert_accurate(lambda x: CASES[name](x)[:, 1], [x.requires_grad_()])


@over({name: CASES[name] for name in ("gsaca", "se", "clocal")})
@over_layouts
def test_a_feature_map_larger_than_the_cache(case, layout):
    assert_accurate(case, case.inputs((17, 64, 39, 40), device=DEVICE, layout=layout))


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


@pytest.mark.large
@pytest.mark.parametrize("name", ["se", "mixed", "gsamlp", "clocal"])
@pytest.mark.parametrize(("batch", "channels"), [(66, 520), (66, 262), (130, 131)])
def test_the_tiles_of_a_busy_gpu(name, batch, channels):
    case, shape = CASES[name], (batch, channels, 1, 1)
    assert_accurate(case, case.inputs(shape, device=DEVICE))
    assert_fits(all_launches_of(name, unwritten_inputs(name, shape)))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("place", ["x", "dy"])
def test_a_long_filter_spreads_no_value_beyond_its_taps(value, place):
    x, grad = torch.randn(2, 3, 100, 1, 2, device=DEVICE)
    (x if place == "x" else grad)[1, 99, 0, 0] = value
    weight = torch.randn(11, device=DEVICE, requires_grad=True)
    assert_accurate(CASES["eca"], [x.requires_grad_(), weight], grad)


@over_layouts
def test_a_long_filter_after_a_split_pool(layout):
    case = CASES["clocal"]
    assert_accurate(case, case.inputs((1, 80, 30, 31), device=DEVICE, layout=layout))


@over(
    {name: CASES[name] for name in ("gsaca", "meca-tensor", "mixed_scale", "se", "eca", "clocal")}
)
@pytest.mark.parametrize(
    ("layout", "shape", "scales_apart"),
    [
        ("nchw", (2, 72, 20, 18), False),
        ("nhwc", (2, 72, 20, 18), False),
        ("nchw", (5, 52, 33, 35), True),
    ],
    ids=str,
)
def test_the_last_layer_scales_a_small_feature_map(case, layout, shape, scales_apart):
    inputs = case.inputs(shape, device=DEVICE, layout=layout)
    assert_accurate(case, inputs)
    with compiling_for("a5000") as launches:
        case(*case.inputs(shape, layout=layout))
    assert (launches[-1].name == "channel_scale") == scales_apart


def test_a_forward_that_keeps_nothing_gives_the_same():
    for case in MAIN_CASES.values():
        inputs, results = case.inputs((2, 8, 3, 3), device=DEVICE), []
        for keeps in (True, False):
            torch.manual_seed(0)
            with torch.set_grad_enabled(keeps):
                results.append(case(*inputs))
        assert torch.equal(*results)
