"""Each private PyTorch name still means what the library takes it to mean."""

import re
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from chanattn_kernels import torch_private as private
from tests.support.processes import ROOT


def seen_during(run, question):
    """The answers to `question(x)` inside a function that `run` calls."""
    answers = []
    run(lambda x: (answers.append(question(x)), x.sin().sum())[1])
    return set(answers)


def in_dual_level(function):
    with forward_ad.dual_level():
        function(torch.ones(2))


def in_dispatch_mode(function):
    with FlopCounterMode(display=False):
        function(torch.ones(2))


@pytest.mark.parametrize(
    ("run", "transformed", "intercepted"),
    [
        (lambda f: f(torch.ones(2)), False, False),
        (lambda f: torch.func.grad(f)(torch.ones(2)), True, True),
        (lambda f: torch.vmap(f)(torch.ones(2)), True, True),
        (in_dual_level, True, True),
        (in_dispatch_mode, False, True),
        (lambda f: make_fx(f)(torch.ones(2)), False, True),
        (lambda f: torch.jit.trace(f, torch.ones(2), check_trace=False), False, True),
    ],
)
def test_what_is_running(run, transformed, intercepted):
    assert seen_during(run, lambda _: (private.is_transformed(), private.is_intercepted())) == {
        (transformed, intercepted)
    }


def test_plain_tensors():
    assert private.is_plain(torch.nn.Parameter(torch.ones(1)))
    assert seen_during(
        lambda f: make_fx(f, tracing_mode="fake")(torch.ones(2)), private.is_plain
    ) == {True}
    assert not private.is_plain(torch.ones(1).as_subclass(type("Other", (torch.Tensor,), {})))


def test_a_matcher_sees_all_but_the_storage():
    x = torch.ones(2, 3)
    matches = private.matcher([x])
    assert matches(torch.zeros(2, 3))
    others = [x[:1], x.t().contiguous().t(), x.double(), x.to("meta"), x._neg_view()]
    assert not any(matches(other) for other in [*others, torch.nn.Parameter(x, False)])


def test_running_flop_counters_learn_a_formula():
    with FlopCounterMode(display=False) as counter:
        private.teach_flop_counters(torch.ops.aten.sin, lambda x, out_val: 3 * x.numel())
        torch.ones(5).sin()
    assert counter.get_total_flops() == 15


def test_kinds_of_gradient():
    x, seen = torch.ones(2, requires_grad=True), []
    questions = (
        private.is_batched,
        lambda grad: not private.holds_its_values(grad),
        lambda _: private.is_in_backward(),
    )
    y = x.clone()
    y.register_hook(lambda grad: seen.append([ask(grad) for ask in questions]))
    torch.autograd.grad(y, x, torch.ones(2), retain_graph=True)
    torch.autograd.grad(y, x, torch.ones(3, 2), retain_graph=True, is_grads_batched=True)
    torch.autograd.grad(y.sgn().sum(), x)
    assert seen == [[False, False, True], [True, False, True], [False, True, True]]
    assert not private.is_in_backward()


def test_constant_functions_run_while_compiling():
    class Module(torch.nn.Module):
        def forward(self, x):
            return x + private.is_exporting()

    assert vars(torch.compiler.assume_constant_result(lambda: 0)) == vars(
        private.constant_when_compiled(lambda: 0)
    )
    x = torch.zeros(1)
    assert torch.compile(Module(), backend="eager", fullgraph=True)(x) == 0
    assert torch.export.export(Module(), (x,), strict=True).module()(x) == 1


@pytest.mark.parametrize(
    ("mode", "counts"),
    [
        (lambda: torch.device("meta"), False),
        (BaseTorchFunctionMode, True),
        (lambda: FlopCounterMode(display=False), True),
    ],
)
def test_modes(mode, counts):
    with mode():
        assert private.has_modes() == counts
    assert not private.has_modes()


def test_modes_can_be_suspended():
    with torch.device("meta"), FlopCounterMode(display=False) as counter, private.without_modes():
        assert (torch.ones(1, 1) @ torch.ones(1, 1)).item() == 1
    assert counter.get_total_flops() == 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_forward_and_its_recomputations_share_their_checkpoint(reentrant):
    find, seen = private.reentrant_runs if reentrant else private.checkpoint_runs, []

    def function(x):
        with torch.autograd.graph.save_on_cpu():
            assert private.may_be_checkpointed()
            seen.extend(find())
        return x.sin()

    y = checkpoint(function, torch.ones((), requires_grad=True), use_reentrant=reentrant)
    y.backward(retain_graph=True)
    y.backward()
    assert [run.recomputation is None for run in seen] == [True, False, False]
    assert seen[0].checkpoint is seen[1].checkpoint is seen[2].checkpoint
    assert not private.may_be_checkpointed()
    assert not find()


def test_private_names_stay_in_one_file():
    sources = (ROOT / "chanattn_kernels").rglob("*.py")
    users = {
        path.name for path in sources if re.search(r"\btorch(\.\w+)*\._[a-zA-Z]", path.read_text())
    }
    assert users == {"torch_private.py"}


def test_helpers_that_forwards_call():
    assert private.tree_leaves({"a": (1, [2]), "b": 3}) == [1, 2, 3]
    assert private.log_api_usage("chanattn_kernels.test") is None
    private.assertion(True, "fine")
    with pytest.raises(AssertionError, match="broken"):
        private.assertion(False, "broken")


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_rank_check_reads_only_the_rank(rank):
    check = getattr(torch.nn, f"BatchNorm{rank}d")._check_input_dim
    assert private.is_rank_check(check)
    assert not private.is_rank_check(torch.nn.BatchNorm2d.forward)
    assert check(None, SimpleNamespace(dim=lambda: rank + 2)) is None
    with pytest.raises(ValueError, match="expected"):
        check(None, SimpleNamespace(dim=lambda: 6))
