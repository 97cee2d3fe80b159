"""Forwards that a tracer misreads compute what they did, fused or not."""

import copy
import gc
import logging
import random
import weakref

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.checkpoint import checkpoint

import chanattn_kernels as ck
from chanattn_kernels.convert import swap

from .support import assert_same_training, feature_map, written

GAIN, SWITCH, SEEN = 2.0, False, []


def body(self, x):
    return self.se(self.act(self.norm(self.conv(x))))


def switches(self, x):
    y = body(self, x) * GAIN
    if self.flag or SWITCH:
        y = y.tanh()
    if self.rate > 0.5:
        y = y + 1
    return F.dropout(y, self.rate, self.training) if torch.is_grad_enabled() else y


CHANGES = {
    "flag": lambda model, _: setattr(model, "flag", True),
    "rate": lambda model, _: setattr(model, "rate", 0.75),
    "global flag": lambda _, patch: patch.setitem(globals(), "SWITCH", True),
    "global number": lambda _, patch: patch.setitem(globals(), "GAIN", 3.0),
    "global function": lambda _, patch: patch.setitem(globals(), "body", lambda m, x: m.se(x)),
    "activation": lambda model, _: setattr(model, "act", nn.Tanh()),
    "norm": lambda model, _: setattr(model, "norm", nn.InstanceNorm2d(16)),
    "norm's option": lambda model, _: setattr(model.norm, "momentum", 0.9),
    "norm's weight": lambda model, _: setattr(model.norm, "weight", None),
    "stride": lambda model, _: setattr(model.conv, "stride", (2, 2)),
    "frozen weights": lambda model, _: model.norm.requires_grad_(False),
    "wrapped child": lambda model, _: setattr(model, "norm", checkpoint_wrapper(model.norm)),
    "wrapped block": lambda model, _: setattr(model, "se", checkpoint_wrapper(model.se)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_state_that_changes_later(name, monkeypatch):
    stock, fast, _ = written(switches)
    assert assert_same_training(stock, fast) == [1, 1]
    for model in (stock, fast):
        CHANGES[name](model, monkeypatch)
    assert min(assert_same_training(stock, fast)) >= 1


def test_a_scheduled_rate_and_new_sizes_need_no_new_reading():
    stock, fast, _ = written(switches)
    for step in range(20):
        stock.rate = fast.rate = 0.01 + step / 50
        assert assert_same_training(stock, fast, feature_map(3 + step, 4)) == [1, 1]
    assert len(fast.chanattn_programs.known) == 2


def test_state_that_never_repeats_ends_in_the_stock_forward():
    stock, fast, _ = written(lambda m, x: body(m, x) * m.calls)
    for stock.calls in range(swap._MOST_PROGRAMS):
        fast.calls = stock.calls
        assert_same_training(stock, fast)
    assert len(fast.chanattn_programs.known) == swap._MOST_PROGRAMS


def inline(self, x):
    return x * self.convs(x.mean((2, 3), keepdim=True))


def counts(self, x):
    self.calls += 1
    return inline(self, x) * self.calls


def stores_its_gate(self, x):
    self.gate = self.convs(x.mean((2, 3), keepdim=True))
    return x * self.gate


def stores_when_asked(self, x):
    a = self.act(self.norm(x))
    if not self.training:
        self.gate = a
    return self.se(a)


def keeps_a_log(self, x):
    a = self.act(self.norm(x))
    self.log.append(a.sum().item())
    return self.se(a) * len(self.log)


def extends_its_log(self, x):
    self.log += [1]
    return inline(self, x)


def counts_in_a_global(self, x):
    global GAIN
    GAIN = 1 + len(SEEN) % 2
    SEEN.append(1)
    return inline(self, x)


def imports(self, x):
    import random as dice

    return inline(self, x) * dice.random()


def catches(self, x):
    try:
        x = x + torch.ones(5, 1)
    except RuntimeError:
        x = x + 1
    return inline(self, x)


def without_gradients(self, x):
    with torch.no_grad():
        a = self.act(self.norm(x))
    return inline(self, x) + a


def scales_in_place(self, x):
    x *= self.convs(x.mean((2, 3), keepdim=True))
    return x


def changes_x_before_the_product(self, x):
    gate = self.convs(x.mean((2, 3), keepdim=True))
    x.add_(1)
    return x * gate


def changes_a_view_before_the_product(self, x):
    first = x[0]
    gate = self.convs(x.mean((2, 3), keepdim=True)) + 1
    first.zero_()
    return x * gate


def returns_its_gate(self, x):
    gate = self.convs(x.mean((2, 3), keepdim=True))
    return {"y": x * gate, "gate": [gate]}


def watches_a_gradient(self, x):
    a = self.act(self.norm(x))
    a.register_hook(lambda grad: 2 * grad)
    return self.se(a)


def maybe(x):
    return None if x.shape[0] == 2 else x


def checks_for_none(self, x):
    y = maybe(self.conv(x))
    if y is None:
        y = x
    return inline(self, y)


def fill(found, x):
    found.append(x if x.sum() > 0 else -x)


def hands_out_a_list(self, x):
    found = [x]
    fill(found, self.conv(x))
    return inline(self, found[-1])


def switch_over(module, x):
    module.flag = not module.flag
    return x


def is_changed_by_a_callee(self, x):
    x = switch_over(self, x)
    return body(self, x) * (2 if self.flag else 1)


FORWARDS = {
    function.__name__: function
    for function in (
        *(counts, stores_its_gate, stores_when_asked, keeps_a_log, extends_its_log, imports),
        *(catches, without_gradients, scales_in_place, changes_x_before_the_product),
        *(changes_a_view_before_the_product, returns_its_gate, watches_a_gradient),
        *(checks_for_none, hands_out_a_list, is_changed_by_a_callee),
    )
} | {
    "random factor": lambda m, x: body(m, x) * random.random(),
    "random branch": lambda m, x: body(m, x) if random.random() < 0.5 else m.norm(x).relu(),
    "torch.rand": lambda m, x: m.act(m.norm(x)) if torch.rand(1) < 0.5 else body(m, x),
    "values decide": lambda m, x: body(m, x) if m.conv(x).mean() > 0 else m.norm(x).relu(),
    "sizes decide": lambda m, x: body(m, x) if x.shape[2] > 4 else m.norm(x).relu(),
    "identity": lambda m, x: body(m, x) if m.other is m.other else x,
    "class name": lambda m, x: body(m, x) if m.act.__class__.__name__ == "SiLU" else x,
    "dtype as text": lambda m, x: body(m, x) if "64" in f"{m.conv(x).dtype}" else x,
    "checkpoint": lambda m, x: checkpoint(body, m, x, use_reentrant=False),
    "norm used twice": lambda m, x: m.act(m.norm(m.act(m.norm(x)))),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_the_function_and_its_effects_stay(name):
    generator = random.getstate()
    stock, fast, _ = written(FORWARDS[name])
    assert (fast.calls, fast.log, fast.flag, random.getstate()) == (0, [], False, generator)
    for size in (5, 3, 5):
        assert_same_training(stock, fast, feature_map(size, 7))
    for state in ("calls", "log", "flag", "gate"):
        torch.testing.assert_close(getattr(fast, state, None), getattr(stock, state, None))


def test_a_global_is_changed_as_often_as_before():
    SEEN.clear()
    _, fast, report = written(counts_in_a_global)
    fast(feature_map())
    assert SEEN == [1]
    assert "outlives the call" in report.left_alone[0].reason


def test_logging_and_printing_happen_at_each_call(caplog, capsys):
    def forward(self, x):
        print("called", x.shape[0])
        logging.getLogger("model").warning("called")
        return body(self, x)

    _, fast, _ = written(forward)
    for _ in range(2):
        fast(feature_map())
    assert (caplog.messages, capsys.readouterr().out) == (["called"] * 2, "called 2\n" * 2)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (counts, "it stores calls"),
        (stores_its_gate, "it stores gate"),
        (catches, "it has a try or with statement"),
        (scales_in_place, "it scales its input in place"),
    ],
)
def test_the_report_names_the_cause(forward, reason):
    assert [entry.reason for entry in written(forward)[2].left_alone] == [reason]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward"])
@pytest.mark.parametrize("name", ["conv", "norm", "act", "se", "se.fc1"])
def test_a_hook_sees_what_it_saw(name, kind, when):
    stock, fast, _ = written(lambda m, x: m.se(m.act(m.norm(m.conv(x)).clone())) + x)
    seen = []
    for model in (stock, fast):
        model.act.inplace = False
        seen.append(found := [])
        register = getattr(model.get_submodule(name), f"register_{kind}_hook")
        register(lambda _, *tensors, found=found: found.append(tensors))
    if when == "before":
        ck.accelerate(fast)
    assert_same_training(stock, fast)
    assert len(seen[0]) == 2
    torch.testing.assert_close(seen[1], seen[0])


def test_a_hook_that_changes_its_parent_during_the_call():
    stock, fast, _ = written(switches)
    for model in (stock, fast):
        model.conv.register_forward_pre_hook(lambda _, x, model=model: switch_over(model, x))
    for _ in range(2):
        assert_same_training(stock, fast)


def test_a_masked_call_stays_stock():
    def forward(self, x, lengths=None):
        if lengths is None:
            return inline(self, x)
        mask = torch.arange(x.shape[3]) < 7 * lengths.sigmoid()[:, None, None, None]
        return x * self.convs((x * mask).sum((2, 3), keepdim=True) / mask.sum(3, keepdim=True))

    stock, fast, _ = written(forward)
    assert assert_same_training(stock, fast) == [1, 1]
    assert assert_same_training(stock, fast, feature_map(), torch.randn(2).double()) == [0, 0]


def test_a_program_keeps_no_tensor_and_no_module_alive():
    _, fast, _ = written(body)
    x = feature_map()
    fast(x)
    gone = [weakref.ref(x), weakref.ref(fast.conv)]
    fast.conv, x = nn.Identity(), None
    gc.collect()
    assert [reference() for reference in gone] == [None, None]


def test_inference_frees_each_feature_map_as_it_goes():
    alive = []

    class Watcher(nn.Module):
        def forward(self, x):
            alive.append(weakref.ref(x))
            self.most = sum(reference() is not None for reference in alive)
            return x + 1

    layers = [nn.BatchNorm2d(16), nn.ReLU(), *(Watcher() for _ in range(4))]
    ck.accelerate(model := nn.Sequential(*layers).double())
    with torch.no_grad():
        model(feature_map())
    assert model[-1].most == 1


STEPS = [
    "{} = m.norm({})",
    "{} = m.norm2({})",
    "{} = m.conv({})",
    "{} = m.se({})",
    "{} = m.act({})",
    "{} = F.relu({})",
    "{} = {}.relu_()",
    "{} = {} + {}",
    "{0} += {1}",
    "{} = {} * m.convs({}.mean((2, 3), keepdim=True))",
    "{} = {} * m.other({}.mean((2, 3), keepdim=True))",
    "{0} = {0} * torch.empty(2, 1, 1, 1, dtype={0}.dtype).bernoulli_(0.5)",
    "{} = {} * torch.sigmoid({})",
    "{} = {}",
    "{}[0].mul_(2)",
]
_variable = st.sampled_from("aaaabbc")
_statement = st.builds(str.format, st.sampled_from(STEPS), _variable, _variable, _variable)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(_statement, min_size=3, max_size=9), st.sampled_from(["a", "a, b", "a, b, c"]))
def test_random_forwards_with_aliases_and_steps_in_place(statements, result):
    lines = ["def forward(m, c):", "a, b = m.conv(c), m.other(c)", *statements, f"return {result}"]
    exec("\n    ".join(lines), scope := {"torch": torch, "F": F})
    stock, fast, _ = written(scope["forward"])
    with torch.no_grad():
        outcomes = []
        for model in (copy.deepcopy(stock), copy.deepcopy(fast)):
            torch.manual_seed(0)
            outcomes.append((model(x := feature_map()), x, model.state_dict()))
        torch.testing.assert_close(*outcomes)
    try:
        assert_same_training(copy.deepcopy(stock), copy.deepcopy(stock))
    except RuntimeError:
        return  # It overwrites a value that its own backward needs.
    assert_same_training(stock, fast)
