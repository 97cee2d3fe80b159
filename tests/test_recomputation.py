"""Under activation checkpointing, a recomputation takes the path that its forward took."""

import contextlib
import functools
import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.autograd.graph import save_on_cpu
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck
from tests.convert.support import CHANNELS, feature_map, fuse_any_size, network, twins, uses_kernels

plain = functools.partial(checkpoint, use_reentrant=False)
reentrant = functools.partial(checkpoint, use_reentrant=True)
_keep_convolutions = functools.partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.convolution.default]
)


def under_other_hooks(function, x):
    def inner(x):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
            x = function(x)
        return function(x)

    with save_on_cpu():
        return plain(inner, x)


# Each applies the function twice.
CHECKPOINTS = {
    "plain": lambda f, x: plain(lambda x: f(f(x)), x),
    "no early stop": lambda f, x: plain(lambda x: f(f(x)), x, early_stop=False),
    "nested": lambda f, x: plain(lambda x: f(plain(f, x)), x),
    "selective": lambda f, x: plain(lambda x: f(f(x)), x, context_fn=_keep_convolutions),
    "other hooks": under_other_hooks,
    "reentrant": lambda f, x: reentrant(lambda x: f(f(x)), x),
    "plain in reentrant": lambda f, x: reentrant(lambda x: f(plain(f, x)), x),
    "reentrant in plain": lambda f, x: plain(lambda x: f(reentrant(f, x)), x),
}
over_checkpoints = pytest.mark.parametrize("kind", CHECKPOINTS)


@contextlib.contextmanager
def in_another_thread(context):
    opened, done = threading.Event(), threading.Event()

    def hold():
        with context:
            opened.set()
            done.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        opened.wait()
        try:
            yield
        finally:
            done.set()


def watched_convolutions(_):
    original = nn.Conv2d.forward
    return mock.patch.object(nn.Conv2d, "forward", lambda layer, x: original(layer, x))


VISITORS = {
    "hook": lambda block: block.fc1.register_forward_hook(lambda *_: None),
    "hook on the pool": lambda block: block.avgpool.register_forward_hook(lambda *_: None),
    "patch": watched_convolutions,
    "FlopCounterMode": lambda _: FlopCounterMode(display=False),
    "function mode": lambda _: BaseTorchFunctionMode(),
    "use_backend": lambda _: ck.use_backend("reference"),
    "other thread": lambda _: in_another_thread(ck.use_backend("reference")),
}


@pytest.fixture(autouse=True)
def _tiny_feature_maps_reach_the_kernels(monkeypatch):
    fuse_any_size(monkeypatch)


def gradients(model, x):
    return [x.grad, *(weight.grad for weight in model.parameters())]


def expected_gradients(stock, x):
    x = x.detach().requires_grad_()
    stock(stock(x)).sum().backward()
    return gradients(stock, x)


@pytest.mark.parametrize(
    ("kind", "during", "visitor"),
    [
        case
        for case in itertools.product(CHECKPOINTS, ["forward", "backward"], VISITORS)
        if case != ("selective", "backward", "FlopCounterMode")  # It fails for any model.
    ],
)
@pytest.mark.parametrize("act", [nn.ReLU, nn.ELU], ids=["fused", "passes fused"])
def test_something_that_sees_only_one_pass(kind, during, visitor, act):
    stock, fast = twins(network(SqueezeExcitation(CHANNELS, 4, activation=act)))
    x = feature_map().requires_grad_()

    def visit(step):
        return VISITORS[visitor](fast[1]) if step == during else contextlib.nullcontext()

    with visit("forward"):
        y = CHECKPOINTS[kind](fast, x)
    with visit("backward"):
        y.sum().backward()
    torch.testing.assert_close(gradients(fast, x), expected_gradients(stock, x))


def test_each_call_of_a_block_keeps_its_own_path_in_every_backward():
    stock, fast = twins()
    x, hooks = feature_map().requires_grad_(), [VISITORS["hook on the pool"](fast[1])]

    def function(x):
        x = fast(x)
        while hooks:
            hooks.pop().remove()
        return fast(x)

    y = plain(function, x)
    assert uses_kernels(y)
    for _ in range(2):
        found = torch.autograd.grad(y.sum(), [x, *fast.parameters()], retain_graph=True)
    torch.testing.assert_close(list(found), expected_gradients(stock, x))


@over_checkpoints
@pytest.mark.parametrize("thread", ["same", "another"])
@pytest.mark.parametrize(("first", "later"), [("reference", None), (None, "reference")])
def test_the_back_end_of_the_forward_is_used_again(kind, thread, first, later):
    """On a GPU, the backward runs on a thread of autograd's."""
    module, x, seen = ck.GSACA(CHANNELS).double(), feature_map().requires_grad_(), []

    def function(x):
        seen.append(ck.backend_for(x))
        return module(x)

    def backward():
        with ck.use_backend(later) if later else contextlib.nullcontext():
            y.sum().backward()

    with ck.use_backend(first) if first else contextlib.nullcontext():
        y = CHECKPOINTS[kind](function, x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(backward).result() if thread == "another" else backward()
    assert len(seen) > 2
    assert set(seen) == {first or "cpp"}


@pytest.mark.parametrize("run", [plain, reentrant], ids=["plain", "reentrant"])
def test_choices_inside_and_outside_a_checkpoint_stay_apart(run):
    module, x, seen = ck.ECA(CHANNELS).double(), feature_map().requires_grad_(), []

    def step(name, x):
        seen.append((name, ck.backend_for(x)))
        return module(x)

    def function(x):
        with ck.use_backend("cpp"):
            x = plain(functools.partial(step, "inside"), x)
        return step("outside", x)

    with ck.use_backend("reference"):
        y = run(function, x)
    y.sum().backward()
    assert len(seen) == 5
    assert set(seen) == {("inside", "cpp"), ("outside", "reference")}


def test_a_gradient_taken_inside_a_checkpoint():
    def penalty(model, x):
        return torch.autograd.grad(model(x).square().sum(), x, create_graph=True)[0].square().sum()

    stock, fast = twins()
    x = feature_map().requires_grad_()
    with VISITORS["hook"](fast[1]):
        loss = plain(penalty, fast, x)
    torch.testing.assert_close(
        torch.autograd.grad(loss, x), torch.autograd.grad(penalty(stock, x), x)
    )


def test_the_notes_go_with_the_graph():
    _, fast = twins()
    with ck.use_backend("cpp"):
        y = plain(fast, feature_map().requires_grad_())
    y.sum().backward(retain_graph=True)
    block = weakref.ref(fast[1])
    del fast, y
    gc.collect()
    assert block() is None
