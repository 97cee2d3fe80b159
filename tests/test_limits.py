"""Past a stated limit comes a quick error, and up to it the right result."""

import gc
import sys

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels import functional as F
from tests.support.cases import over_layouts
from tests.support.judge import assert_accurate

X = torch.zeros(1, 16, 4, 4)
HUGE = 10**12 + 39


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.smooth_max_pool2d(X, sys.maxsize, 1, 2**62 - 1), "kernel_size .* most 65,536"),
        (lambda: F.smooth_max_pool2d(X, 2, 10**30), "stride must be at most 65,536"),
        (lambda: F.smooth_max_pool2d(X, 2, 1, 10**30), "padding must be at most 65,536"),
        (lambda: ck.HierarchicalPool2d(2, avg_kernel_size=HUGE), "avg_kernel_size .* most 65,536"),
        (lambda: ck.FCA(16, grid=10**9), "grid must be at most 1,024"),
        (lambda: F.global_pool(X, "dct", grid=10**9), "grid must be at most 1,024"),
        (lambda: ck.GSACA(HUGE), "channels must be at most 16,777,216"),
        (lambda: ck.GSACA(16, group_width=HUGE), "group_width must be at most 16,777,216"),
        (lambda: ck.MECA(16, rd_channels=HUGE), "rd_channels must be at most 16,777,216"),
        (lambda: ck.CLocal(16, filters=HUGE), "filters must be at most 16,777,216"),
        (lambda: ck.ECA(16, kernel_size=HUGE), "kernel_size must be at most 16,777,216"),
        (lambda: ck.GSACA(1000003), "weight .* at most 2,147,483,647 elements"),
        (lambda: ck.CAG(2**16), "weight .* at most 2,147,483,647 elements"),
        (lambda: ck.GSoP(2**20), "weight .* at most 2,147,483,647 elements"),
        (lambda: F.global_pool(X[:, :1].expand(1, 2**25, 4, 4), "avg"), "C .* most 16,777,216"),
        (lambda: F.global_pool(X.expand(2**28, 16, 4, 4), "avg"), "at most 2,147,483,647"),
        (lambda: F.global_pool(X[..., :1].expand(1, 16, 4, 2**40), "avg"), "x must have at most"),
    ],
)
def test_past_a_limit(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@over_layouts
@pytest.mark.parametrize(
    "window",
    [(2**16, 1, 2**15), (2**16, 2**16, 2**15), (2, 2**16, 1), ((13, 3), 2, (6, 1))],
    ids=str,
)
def test_windows_and_strides_larger_than_the_plane(kernels, layout, window):
    memory = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    x = torch.randn(2, 4, 5, 7, device=kernels).contiguous(memory_format=memory)
    assert_accurate(lambda x: F.smooth_max_pool2d(x, *window, tau=0.5), [x.requires_grad_()])


def test_dct_pooling_holds_only_small_tables(kernels):
    def tensor_bytes():
        gc.collect()
        return sum(item.nbytes for item in gc.get_objects() if type(item) is torch.Tensor)

    before, sizes = tensor_bytes(), [(40 + extra, 56 + extra) for extra in range(3)]
    for size in sizes:
        ck.FCA(64, device=kernels)(torch.randn(1, 64, *size, device=kernels))
    assert tensor_bytes() - before <= sum(16 * 4 * (height + width) for height, width in sizes)
