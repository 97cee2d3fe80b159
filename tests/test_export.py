"""Exported models hold standard operators only, and follow their input."""

import io
import math

import onnx
import onnxruntime
import pytest
import torch

import chanattn_kernels as ck
from tests.support.cases import MODULES, module_and_input, over_modules

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def example(name):
    """A module, an input to trace it with, and another of a different batch size."""
    module, x = module_and_input(name)
    module.eval()(x)  # A cached plan must not be what the tracer meets.
    return module, x.detach(), torch.randn(5, *x.shape[1:])


BATCH = ({0: torch.export.Dim("batch")},)


@over_modules
@pytest.mark.parametrize("strict", [False, True])
def test_torch_export(example, strict):
    module, x, other = example
    program = torch.export.export(module, (x,), dynamic_shapes=BATCH, strict=strict)
    assert "chanattn_kernels" not in program.graph_module.code
    torch.testing.assert_close(program.module()(other), module(other))


def onnx_model(module, x, dynamo):
    if dynamo:
        return torch.onnx.export(module, (x,), dynamic_shapes=BATCH, verbose=False).model_proto
    file = io.BytesIO()
    torch.onnx.export(module, (x,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
    return onnx.load_from_string(file.getvalue())


def run_onnx(model, x):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def assert_exports_with_named_sizes(module, strict):
    # Under 4, there is one window: PyTorch sets such sizes apart, for strided convolutions too.
    sizes = {2: torch.export.Dim("height", min=4, max=512), 3: torch.export.Dim("width", min=4)}
    program = torch.export.export(
        module, (torch.randn(2, 16, 20, 23),), dynamic_shapes=(sizes,), strict=strict
    ).module()
    for size in ((4, 5), (9, 10), (31, 12)):
        x = torch.randn(2, 16, *size)
        torch.testing.assert_close(program(x), module(x))


@pytest.mark.parametrize("name", [n for n in MODULES if n not in ("GSAMLP", "MixedEncoding")])
@pytest.mark.parametrize("strict", [False, True])
def test_torch_export_with_named_sizes(example, strict):
    assert_exports_with_named_sizes(example[0], strict)


@pytest.mark.parametrize("tau", [1e-12, 0.5])
def test_torch_export_with_named_sizes_in_training(tau):
    assert_exports_with_named_sizes(ck.GSACA(16, tau=tau, dropout=0), strict=False)


@over_modules
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx(example, dynamo):
    module, x, other = example
    torch.testing.assert_close(run_onnx(onnx_model(module, x, dynamo), other), module(other))


@over_modules
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_jit_trace(example):
    module, x, other = example
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(module, x), file)  # Saving refuses calls into Python.
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(other), module(other))


@over_modules
@pytest.mark.parametrize("training", [False, True])
def test_fx(example, training):
    module, _, other = example
    graph = torch.fx.symbolic_trace(module.train(training))
    assert "chanattn_kernels" not in graph.code
    for seed in range(3):
        torch.manual_seed(seed)
        expected = module(other)
        torch.manual_seed(seed)
        torch.testing.assert_close(graph(other), expected)


# Each module that can pool hierarchically, with no random draws in training.
POOLING = {
    "GSACA": lambda **options: ck.GSACA(16, dropout=0, **options),
    "MECA": lambda **options: ck.MECA(16, fusion="avg", **options),
    "SqueezeExcite": lambda **options: ck.SqueezeExcite(16, pool="ghp", act="silu", **options),
    "ECA": lambda **options: ck.ECA(16, pool="ghp", **options),
    "ChannelAttention": lambda **options: ck.ChannelAttention(torch.nn.Sigmoid(), "ghp", **options),
    "GlobalHierarchicalPool2d": ck.GlobalHierarchicalPool2d,
    "HierarchicalPool2d": lambda **options: ck.HierarchicalPool2d(3, 2, 1, **options),
}
RECORDERS = {
    "export": lambda module, x: torch.export.export(module, (x,)).module(),
    "strict": lambda module, x: torch.export.export(module, (x,), strict=True).module(),
    "trace": torch.jit.trace,
}
over_pooling = pytest.mark.parametrize("build", POOLING.values(), ids=list(POOLING))
over_recorders = pytest.mark.parametrize("record", RECORDERS.values(), ids=list(RECORDERS))


def operators(recorded):
    if isinstance(recorded, torch.jit.ScriptModule):
        return [node.kind().split("::")[1] for node in recorded.inlined_graph.nodes()]
    targets = [str(node.target) for node in recorded.graph.nodes]
    return [target.split(".")[1] for target in targets if target.startswith("aten.")]


def tied_input(dtype=torch.float32):
    return torch.randn(2, 16, 8, 9, dtype=dtype).round().requires_grad_()


def value_and_gradient(function, x):
    y = function(x)
    return y, *torch.autograd.grad(y.sin().sum(), x)


@over_pooling
@over_recorders
def test_evaluation_is_recorded_as_max_pooling(build, record):
    module, x = build().eval(), tied_input()
    recorded = record(module, x)
    assert operators(recorded).count("max_pool2d") == 1
    assert not {"amax", "exp", "exp2", "log", "index_select"} & set(operators(recorded))
    torch.testing.assert_close(recorded(x), module(x))


@over_pooling
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_holds_max_pooling(build, dynamo):
    module, x = build().eval(), tied_input().detach()
    model = onnx_model(module, x, dynamo)
    kinds = [node.op_type for node in model.graph.node]
    assert kinds.count("MaxPool") == 1
    assert not {"ReduceMax", "Exp", "Log", "Where"} & set(kinds)
    assert kinds[-1] != "Cast"  # ONNX Runtime would copy the output.
    torch.testing.assert_close(run_onnx(model, x), module(x))


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_with_a_large_tau(dynamo):
    module, x = ck.GSACA(16, tau=0.5).eval(), tied_input().detach()
    other = torch.randn(5, *x.shape[1:])
    torch.testing.assert_close(run_onnx(onnx_model(module, x, dynamo), other), module(other))


@over_pooling
@over_recorders
def test_ties_share_the_gradient_when_recorded_in_training(build, record):
    module, x = build(), tied_input()
    with torch.no_grad():
        recorded = record(module, torch.randn_like(x))
    torch.testing.assert_close(value_and_gradient(recorded, x), value_and_gradient(module, x))


def test_ties_share_the_gradient_after_decomposition():
    module, x = POOLING["GSACA"](), tied_input()
    recorded = torch.export.export(module, (torch.randn_like(x),)).run_decompositions({}).module()
    torch.testing.assert_close(value_and_gradient(recorded, x), value_and_gradient(module, x))


@over_recorders
@pytest.mark.parametrize(("options", "count"), [({}, 0), ({"training": False}, 1)])
def test_a_pooling_function_is_recorded_for_training_unless_told(record, options, count):
    class Pool(torch.nn.Module):
        def forward(self, x):
            return ck.functional.global_hierarchical_pool(x, **options)

    assert operators(record(Pool(), tied_input())).count("max_pool2d") == count


@over_recorders
def test_fp64_is_recorded_with_no_shortcut(record):
    zeros = torch.zeros(1, 1, 2, 2, dtype=torch.float64)
    recorded = record(ck.GlobalHierarchicalPool2d().eval(), zeros)
    assert recorded(zeros).item() == pytest.approx(1e-12 * math.log(4), rel=1e-12, abs=0)


# What coremltools 9.0 was seen to convert. Convert with it before adding a name.
CORE_ML = """
    _assert_tensor_metadata _native_batch_norm_legit_no_training _to_copy _unsafe_view add amax
    arange bmm cat clamp clone conv1d conv2d div floor_divide index index_select linear lt
    matmul max_pool2d mean mul ones_like pad relu rsqrt rsub sigmoid slice sqrt square squeeze
    stack sub sum t tanh transpose unbind unsqueeze view
"""


@over_modules
def test_only_operators_that_core_ml_converts(example):
    module, x, _ = example
    program = torch.export.export(module, (x,)).run_decompositions({})
    assert set(operators(program)) <= set(CORE_ML.split())
