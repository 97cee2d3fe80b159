"""Runs tests on a back end. With no GPU, Triton's kernels run in the simulator."""

import contextlib
import math

import torch

import chanattn_kernels as ck
import ptxsim
from chanattn_kernels.backends import planning
from tests.support.cases import HAS_GPU

TRITON_DEVICE = "cuda" if HAS_GPU else "cpu"


@contextlib.contextmanager
def running_on(backend):
    """Yields the device for its tensors."""
    simulates = backend == "triton" and not HAS_GPU
    with simulating() if simulates else ck.use_backend(backend):
        yield TRITON_DEVICE if backend == "triton" else "cpu"


def is_simulated(device):
    return device == "cpu" and ck.backend_for(torch.empty(0)) == "triton"


def simulating(gpu="a5000", only_blocks=None):
    """The Triton back end on CPU tensors, with the race check. Yields the launches."""
    return _on_triton(ptxsim.simulate(gpu, models_time=False, only_blocks=only_blocks))


def compiling_for(gpu):
    """Like `simulating`, but nothing runs."""
    return _on_triton(ptxsim.compile_only(gpu))


def at_both_ends(share):
    """The first and last blocks of a launch on a huge tensor, which it may walk either way."""

    def choose(count, tensor_bytes):
        if tensor_bytes < 2**31:
            return range(count)
        kept = 16 + math.ceil(share * count)
        return [*range(kept), *range(count - kept, count)]

    return choose


@contextlib.contextmanager
def _on_triton(mode):
    planning.plans.clear()  # Some tests change the launch rules.
    with mode as launches, ck.use_backend("triton"):
        yield launches
