"""The reference against the papers' formulas, written out another way."""

import inspect
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import chanattn_kernels as ck
from chanattn_kernels import functional, reference
from chanattn_kernels.backends.reference.pooling import DCT_FREQUENCIES, dct_profiles
from chanattn_kernels.selfcheck.baselines import plain_form
from tests.support.cases import CASES, MODULES, in_layout, module_and_input, over, over_layouts
from tests.support.judge import on_reference


def doubles(name, shape=(2, 24, 5, 7)):
    return CASES[name].inputs(shape, torch.float64)


def dense(weight):
    return torch.block_diag(*weight)


def test_the_two_apis_have_the_same_signatures():
    assert functional.__all__ == reference.__all__
    for name in functional.__all__:
        assert inspect.signature(getattr(functional, name)) == inspect.signature(
            getattr(reference, name)
        )


@over(CASES)
def test_the_reference_back_end_is_the_reference(case):
    inputs = case.inputs()
    torch.manual_seed(0)
    expected = case(*inputs, api=reference)
    torch.manual_seed(0)
    assert torch.equal(on_reference(case, *inputs), expected)


def test_grouped_linear_and_its_shuffle():
    z, weight = doubles("grouped")
    product = z @ dense(weight).T
    torch.testing.assert_close(reference.grouped_linear(z, weight), product)
    shuffled = torch.channel_shuffle(product[:, :, None], len(weight))[:, :, 0]
    torch.testing.assert_close(reference.grouped_linear(z, weight, shuffle=True), shuffled)


def test_algo_1():
    z, theta, omega, w = doubles("gsamlp")
    g = torch.sigmoid(z @ dense(omega).T)
    mixed = torch.channel_shuffle((z * (1 - g) + z @ dense(theta).T * g)[:, :, None], len(w))
    torch.testing.assert_close(reference.gsamlp(z, theta, omega, w), mixed[:, :, 0] @ dense(w).T)


def test_algo_2():
    z, w1, w2, w3, theta = inputs = doubles("mixed")
    u, v = (
        torch.sigmoid((z @ w2.T * torch.sigmoid(z @ w1.T)) @ w3.T),
        torch.sigmoid(z @ dense(theta).T),
    )
    expected = {"random": (u + v) / 2, "avg": (u + v) / 2, "mlp": u, "grouped": v, "mul": u * v}
    for fusion, gate in [*expected.items(), (torch.tensor(0.25), 0.75 * u + 0.25 * v)]:
        torch.testing.assert_close(reference.mixed_encoding(*inputs, fusion=fusion), gate)


@pytest.mark.parametrize("channels", [7, 24, 32])
def test_clocal_unfolded(channels):
    x, mix, mix_bias, taps, bias = inputs = doubles("clocal", (2, channels, 5, 7))
    h = F.conv1d(torch.stack((x.mean((2, 3)), x.amax((2, 3))), 1), mix[:, :, None], mix_bias)
    k = taps.shape[1]
    logits = F.conv1d(F.pad(h, ((k - 1) // 2, k // 2)), taps[None], bias)
    torch.testing.assert_close(
        reference.clocal(*inputs), x * torch.sigmoid(logits)[:, 0, :, None, None]
    )


@pytest.mark.parametrize("size", [(7, 7), (3, 5), (16, 23)])
@pytest.mark.parametrize("grid", [7, 14, 16, 100])
def test_dct_pooling_unfolded(size, grid):
    def cosine(frequency):
        wave = torch.cos(
            math.pi * frequency * (grid // 7) * (torch.arange(grid).double() + 0.5) / grid
        )
        return wave / wave.norm()

    (x,) = doubles("ghp", (2, 24, *size))
    rows, columns = DCT_FREQUENCIES
    bases = [cosine(rows[16 * c // 24]).outer(cosine(columns[16 * c // 24])) for c in range(24)]
    expected = (F.adaptive_avg_pool2d(x, grid) * torch.stack(bases)).sum((2, 3))
    torch.testing.assert_close(reference.global_pool(x, "dct", grid=grid), expected)


@pytest.mark.parametrize(
    "name", [name for name in MODULES if name not in ("MECA-adaptive", "ChannelAttention")]
)
def test_modules_against_their_plain_forms(name):
    module, x = module_and_input(name)
    torch.testing.assert_close(module.eval()(x), plain_form(module)(x))


def test_variance_is_zero_on_one_position(backend):
    x = torch.randn(2, 3, 1, 1, device=backend)
    assert torch.equal(
        functional.global_pool(x, "moments"), torch.stack((x, 0 * x), 1).view(2, 2, 3)
    )


def test_hierarchical_pooling_with_its_own_average():
    (x,) = doubles("ghp", (2, 3, 12, 13))
    expected = F.avg_pool2d(F.max_pool2d(x, 3, 2, 1), 2)
    torch.testing.assert_close(ck.HierarchicalPool2d(3, 2, 1, avg_kernel_size=2)(x), expected)
    torch.testing.assert_close(
        ck.HierarchicalPool2d(3, 3, 1, 0.5)(x), ck.GlobalHierarchicalPool2d(0.5)(x)
    )


def window_by_window(x, size, stride, padding, tau):
    """Eq. 3 from each window's own slice of x. Autograd gives Eq. 4."""

    def slices(axis):
        last = x.shape[2 + axis] + padding[axis] - size[axis]
        starts = range(-padding[axis], last + 1, stride[axis])
        return [slice(max(start, 0), start + size[axis]) for start in starts]

    values = []
    for rows, columns in itertools.product(slices(0), slices(1)):
        window = x[:, :, rows, columns].flatten(2)
        peak = window.detach().amax(2, keepdim=True)
        values.append(peak + tau * ((window - peak) / tau).exp().sum(2, keepdim=True).log())
    return torch.cat(values, 2).unflatten(2, (len(slices(0)), len(slices(1))))


@over_layouts
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("tau", [1e-12, 1e-11, 0.5])
@pytest.mark.parametrize(
    "window",
    [
        ((3, 3), (3, 3), (1, 1)),
        ((2, 4), (2, 4), (0, 2)),
        ((3, 2), (2, 3), (1, 0)),
        ((21, 17), (1, 2), (9, 8)),
        ((65536, 65535), (1, 65536), (32768, 32765)),
        ((65536, 65536), (65536, 65536), (32768, 32768)),
    ],
    ids=str,
)
def test_any_window_with_ties_and_near_ties(window, tau, dtype, layout):
    x = torch.randn(2, 3, 9, 11, dtype=dtype).round()
    x[0] *= 1e-12
    x = in_layout(x, layout).requires_grad_()
    y, expected = reference.smooth_max_pool2d(x, *window, tau), window_by_window(x, *window, tau)
    grad = torch.randn_like(y)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(reference.smooth_max_pool2d(x.detach(), *window, tau), expected)
    torch.testing.assert_close(*(torch.autograd.grad(t, x, grad) for t in (y, expected)))


@pytest.mark.parametrize("tau", [1e-12, 1e-11])
@pytest.mark.parametrize("window", [(3, 3, 1), (3, 2, 1), (2, 3, 0)], ids=str)
@pytest.mark.parametrize("transformed", [False, True])
def test_nan_and_infinities_lie_where_the_kernels_put_them(window, tau, transformed):
    def sprinkled(shape):
        special = torch.tensor([math.nan, math.inf, -math.inf])[torch.randint(3, shape)]
        return torch.where(torch.rand(shape) < 0.1, special, torch.randn(shape).round())

    def pool(x):
        return functional.smooth_max_pool2d(x, *window, tau)

    x = sprinkled((4, 8, 9, 12))
    x[0, 0], x[0, 1] = -math.inf, torch.finfo(x.dtype).min
    with ck.use_backend("cpp"):
        expected = pool(x.requires_grad_())
    grad = sprinkled(expected.shape)
    if transformed:
        y, backward = torch.func.vjp(pool, x)
        dx = backward(grad)
    else:
        y = on_reference(pool, x)
        dx = torch.autograd.grad(y, x, grad)
    torch.testing.assert_close(y, expected, equal_nan=True)
    torch.testing.assert_close(dx, torch.autograd.grad(expected, x, grad), equal_nan=True)


class Work(TorchDispatchMode):
    """Records each operator's name and the elements of its result."""

    def __init__(self):
        super().__init__()
        self.names, self.sizes = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.names.append(operator.overloadpacket.__name__)
        self.sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("tau", [1e-12, 0.5])
@pytest.mark.parametrize("size", [31, 65535])
def test_a_window_costs_its_side_and_no_more_than_the_feature_map_allows(size, tau):
    x = torch.randn(1, 1, 32, 32, requires_grad=True)
    with Work() as work:
        reference.smooth_max_pool2d(x, size, 1, size // 2, tau).sum().backward()
    assert max(work.sizes) <= min(size, 2 * 32) * x.numel()
    assert len(work.names) < 300


@pytest.mark.parametrize("length", [3, 1000, 5000])
def test_dct_tables_cost_the_sum_of_grid_and_length(length):
    with Work() as work:
        assert dct_profiles(torch.empty(0), 0, length, 1024).shape == (16, length)
    assert max(work.sizes) <= 16 * (1024 + 2 * length)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_forward_at_the_default_tau_is_max_pooling(needs_gradient):
    x = torch.randn(2, 3, 8, 9, requires_grad=needs_gradient)
    with Work() as work:
        reference.global_hierarchical_pool(x)
    assert set(work.names) - {"clone", "detach", "promote_types"} == {
        "max_pool2d_with_indices",
        "mean",
    }


@pytest.mark.parametrize("name", ["gsaca", "meca", "window", "ghp-soft"])
def test_a_step_reads_no_values_on_the_host(name):
    inputs = CASES[name].inputs(device="meta")  # Reading a value of such a tensor raises.
    gradients = torch.autograd.grad(CASES[name](*inputs, api=reference).sum(), inputs)
    assert [t.shape for t in gradients] == [t.shape for t in inputs]
