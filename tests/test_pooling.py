"""Hierarchical pooling against its formulas, written out here and not taken from the reference."""

import itertools
import math

import pytest
import torch

from chanattn_kernels import functional as F
from tests.support.cases import in_layout, over_dtypes, over_layouts

pytestmark = pytest.mark.sanitized


def by_equation_4(plane, tau):
    """The value and the gradient of one plane, in Python floats."""
    height, width = plane.shape
    corners = list(itertools.product(range(-1, height - 1, 3), range(-1, width - 1, 3)))
    value, gradient = 0.0, torch.zeros(height, width, dtype=torch.float64)
    for top, left in corners:
        rows, columns = (
            range(max(top, 0), min(top + 3, height)),
            range(max(left, 0), min(left + 3, width)),
        )
        cells = {cell: plane[cell].item() for cell in itertools.product(rows, columns)}
        peak = max(cells.values())
        terms = {cell: math.exp((0 if x == peak else x - peak) / tau) for cell, x in cells.items()}
        value += (peak + tau * math.log(sum(terms.values()))) / len(corners)
        for cell, term in terms.items():
            gradient[cell] = term / sum(terms.values()) / len(corners)
    return value, gradient


def assert_follows_equation_4(x, tau=1e-12):
    x = x.detach().requires_grad_()
    z = F.global_hierarchical_pool(x, tau)
    (dx,) = torch.autograd.grad(z, x, torch.ones_like(z))
    eps = torch.finfo(x.dtype).eps * (1 if x.element_size() == 2 else 8)
    shortcut = 0 if x.dtype == torch.float64 else 1e-11
    for channel, plane in enumerate(x.detach()[0].cpu()):
        value, gradient = by_equation_4(plane, tau)
        size = plane.double().nan_to_num(0, 0, 0).abs().max().item()
        assert z[0, channel].item() == pytest.approx(value, rel=eps, abs=eps * size + shortcut)
        assert (dx[0, channel].cpu() - gradient).abs().max() <= eps * gradient.max()


def test_worked_values(backend):
    x = torch.arange(1, 17, dtype=torch.float64, device=backend).view(1, 1, 4, 4)
    assert F.global_hierarchical_pool(x.float()).item() == 11
    assert F.global_hierarchical_pool(x, 1.0).item() == pytest.approx(11.3314116154, abs=1e-10)
    zeros = torch.zeros(1, 1, 3, 3, device=backend, requires_grad=True)
    F.global_hierarchical_pool(zeros).backward()
    assert zeros.grad[0, 0].tolist() == [[0.25, 0.25, 0], [0.25, 0.25, 0], [0, 0, 0]]


@over_layouts
@over_dtypes
def test_tied_maxima_share_the_gradient(backend, layout, dtype):
    x = (4 * torch.randn(1, 3, 14, 17)).clamp(0, 6).round()
    x[0, 0] = 2
    assert_follows_equation_4(in_layout(x, layout).to(backend, dtype))


@over_layouts
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_values_closer_than_tau(backend, layout, dtype):
    x = 1e-13 * torch.randint(-40, 40, (1, 3, 7, 8))
    x[0, 0, 3, 3] = 1
    assert_follows_equation_4(in_layout(x, layout).to(backend, dtype))


@over_layouts
@pytest.mark.parametrize("tau", [1e-30, 4e-12, 1e-11, 1e-3, 1.0, 1e30])
def test_the_whole_range_of_tau(backend, layout, tau):
    x = torch.randn(1, 3, 5, 7).relu()
    assert_follows_equation_4(in_layout(x, layout).to(backend), tau)


@over_layouts
@pytest.mark.parametrize("tau", [1e-12, 0.5])
def test_tied_infinities_share_the_gradient(backend, layout, tau):
    x = torch.randn(1, 3, 6, 7)
    x[0, 0] = -math.inf
    x[0, 1, 2, 2:4] = math.inf
    x[0, 2, :2, :2] = -math.inf
    assert_follows_equation_4(in_layout(x, layout).to(backend), tau)


@over_layouts
@pytest.mark.parametrize(
    "window",
    [(3, 3, 1), (3, 1, 1), (2, None, 0), ((5, 2), (2, 3), (2, 1)), ((9, 11), 1, 0)],
    ids=str,
)
def test_smooth_max_is_max_pooling_without_ties(backend, layout, window):
    x = in_layout(torch.randn(2, 5, 9, 11), layout).to(backend).requires_grad_()
    ours, theirs = F.smooth_max_pool2d(x, *window), torch.nn.functional.max_pool2d(x, *window)
    assert torch.equal(ours, theirs)
    assert in_layout(ours, layout).data_ptr() == ours.data_ptr()
    grad = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (ours, theirs)))


@over_layouts
@pytest.mark.parametrize("plane", [(19, 21), (21, 19), (6, 6)], ids=str)
def test_a_last_row_or_column_in_no_window_gets_no_gradient(backend, layout, plane):
    """Twelve channels make a load of the windows' codes a vector, with a packed fill value."""
    assert_follows_equation_4(in_layout(torch.randn(2, 12, *plane), layout).to(backend))
