"""`torch.compile`, and the registered operators."""

import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import chanattn_kernels as ck
from tests.support.cases import (
    CASES,
    MAIN_CASES,
    MODULES,
    in_layout,
    module_and_input,
    over,
    over_layouts,
    over_modules,
)
from tests.support.judge import on_reference
from tests.test_training import penalised, results


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # Compiled code is to draw as eager does, and a cached graph would hide changed operators.
    with (
        torch._inductor.config.patch(fallback_random=True),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


class Recorder:
    """A compiler back end that runs the forward and backward graphs as they are, and keeps them."""

    def __init__(self):
        self.graphs = []
        self.backend = aot_autograd(fw_compiler=self.keep, bw_compiler=self.keep)

    def keep(self, graph, _inputs):
        self.graphs.append(graph.code)
        return torch._functorch.aot_autograd.make_boxed_func(graph)


@over(MAIN_CASES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_our_kernels_run_in_one_graph(kernels, case, dynamic):
    recorder = Recorder()
    compiled = torch.compile(
        lambda *t: case(*t), backend=recorder.backend, fullgraph=True, dynamic=dynamic
    )
    for shape in [(3, 16, 9, 11), (7, 16, 13, 10)][: 1 + dynamic]:
        inputs = case.inputs(shape, device=kernels, layout="nhwc")
        torch.testing.assert_close(results(compiled, inputs), results(case, inputs))
    forward, backward = recorder.graphs
    assert "chanattn_kernels.forward" in forward
    assert "chanattn_kernels.backward" in backward


@over_modules
@pytest.mark.parametrize("training", [True, False])
def test_modules(kernels, name, training):
    module, x = module_and_input(name, kernels, (6, 16, 5, 7))
    compiled = torch.compile(
        module.train(training), backend="aot_eager", fullgraph=True, dynamic=training
    )
    inputs = [x, *module.parameters()]
    torch.testing.assert_close(
        *(results(lambda x, *_, f=f: f(x), inputs) for f in (compiled, module))
    )
    with torch.inference_mode():
        torch.testing.assert_close(compiled.eval()(x), module(x))


@over_layouts
def test_inductor_on_a_network(kernels, layout):
    names = ["GSACA", "MECA", "CLocal", "SqueezeExcite", "GCT", "HierarchicalPool2d"]
    model = nn.Sequential(nn.Conv2d(3, 16, 3), *[MODULES[name](16) for name in names])
    model.to(kernels, torch.float64)
    compiled = torch.compile(model, fullgraph=True, dynamic=layout == "nhwc")
    x = in_layout(torch.randn(2, 3, 8, 9, dtype=torch.float64, device=kernels), layout)
    inputs = [x.requires_grad_(), *model.parameters()]
    torch.testing.assert_close(
        *(results(lambda x, *_, f=f: f(x), inputs) for f in (compiled, model))
    )


@pytest.mark.parametrize("name", ["se", "window"])
@pytest.mark.parametrize("shape", [(2, 16, 1, 1), (2, 1, 5, 7)], ids=str)
@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last], ids=str)
def test_ambiguous_layouts_get_the_strides_of_eager(kernels, name, shape, memory):
    case = CASES[name]
    x, *weights = [t.detach() for t in case.inputs(shape, device=kernels)]
    x = torch.empty_like(x, memory_format=memory).copy_(x)
    compiled = torch.compile(lambda *t: case(*t), fullgraph=True)
    torch.testing.assert_close(compiled(x, *weights), case(x, *weights), check_stride=True)


@pytest.mark.parametrize(
    ("name", "neighbours", "uses_kernels"),
    [
        *((name, {}, False) for name in ("GCT", "SRM", "CAG", "GSoP", "GSAMLP", "SqueezeExcite")),
        *((name, {}, True) for name in ("GSACA", "CLocal", "ECA", "ChannelAttention")),
        ("SqueezeExcite", {"pre_act": "silu"}, True),
    ],
)
def test_the_compiler_gets_what_it_does_as_well(name, neighbours, uses_kernels):
    module, x = module_and_input(name, shape=(6, 16, 5, 7), dtype=torch.float64)
    recorder = Recorder()
    compiled = torch.compile(module, backend=recorder.backend, fullgraph=True)
    inputs = [x, *module.parameters()]
    torch.testing.assert_close(
        *(results(lambda x, *_, f=f: f(x, **neighbours), inputs) for f in (compiled, module))
    )
    assert ["chanattn_kernels" in graph for graph in recorder.graphs] == [uses_kernels] * 2


def test_use_backend_recompiles():
    module, x = module_and_input("GSACA")
    recorder = Recorder()
    compiled = torch.compile(module, backend=recorder.backend, fullgraph=True)
    compiled(x)
    on_reference(compiled, x)
    assert ["chanattn_kernels" in graph for graph in recorder.graphs] == [True, False]


def test_a_graph_break_inside_an_excitation(kernels):
    def excite(z):
        torch._dynamo.graph_break()
        return torch.sigmoid(z)

    def function(x):
        return ck.functional.channel_attention(x, excite, pool="ghp")

    inputs = CASES["ghp"].inputs(device=kernels)
    compiled = torch.compile(function, backend="aot_eager")
    torch.testing.assert_close(results(compiled, inputs), on_reference(results, function, inputs))


@over({name: CASES[name] for name in ("gsaca", "around-ghp")})
def test_second_derivatives_are_right_where_the_compiler_allows_them(case):
    inputs = case.inputs(dtype=torch.float64)
    compiled = torch.compile(lambda *t: case(*t), backend="eager", fullgraph=True)
    torch.testing.assert_close(
        results(penalised(compiled), inputs), on_reference(results, penalised(case), inputs)
    )


def test_compiled_torch_func():
    module, x = module_and_input("SqueezeExcite")
    gradient = torch.func.grad(lambda x: module(x).sum())
    compiled = torch.compile(gradient, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x.detach()), torch.autograd.grad(module(x).sum(), x)[0])


def test_a_bad_argument_is_still_named():
    module, x = module_and_input("GSACA")
    with pytest.raises(ValueError, match="theta must have shape"):
        torch.compile(module, backend="aot_eager")(x[:, :12])


@over(MAIN_CASES)
@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_records_no_constant(case, mode):
    inputs = [t.detach() for t in case.inputs()]
    graph = make_fx(lambda tensors: case(*tensors), tracing_mode=mode)(inputs)
    others = [t.flip(0) + 1 for t in inputs]
    torch.manual_seed(0)
    expected = case(*others)
    torch.manual_seed(0)
    torch.testing.assert_close(graph(others), expected)


class OurCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "chanattn_kernels":
            self.calls.append((operator, arguments))
        return operator(*arguments, **(options or {}))


@over(MAIN_CASES)
def test_opcheck(kernels, case):
    with OurCalls() as seen:
        results(case, case.inputs(device=kernels, layout="nhwc"))
    assert {call[0].name() for call in seen.calls} == {
        "chanattn_kernels::forward",
        "chanattn_kernels::backward",
    }
    for operator, arguments in seen.calls:
        torch.library.opcheck(operator, arguments)


@pytest.mark.parametrize("function", ["fused", "squeeze"])
def test_opcheck_of_the_composite(kernels, function):
    op, names, inputs = (
        ck.ops.Op("avg", "se", True),
        "x w1 b1 w2 b2",
        CASES["se"].inputs(device=kernels),
    )
    if function == "squeeze":
        op, names, inputs = ck.ops.Op("ghp", keeps_precision=True), "x", inputs[:1]
    arguments = (ck.__version__, function, ck.backend_for(inputs[0]), names, inputs, *op)
    torch.library.opcheck(torch.ops.chanattn_kernels.apply.default, arguments)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_reference_functions_compile_into_standard_operators(dynamic):
    case, recorder = CASES["meca-eval"], Recorder()
    compiled = torch.compile(
        lambda *t: case(*t, api=ck.reference),
        backend=recorder.backend,
        fullgraph=True,
        dynamic=dynamic,
    )
    torch.testing.assert_close(results(compiled, case.inputs()), results(case, case.inputs()))
    assert ["chanattn_kernels" in graph for graph in recorder.graphs] == [False, False]
    assert ck.backend_for(torch.empty(0)) == "cpp"
