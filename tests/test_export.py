"""Exported models hold standard operators only, and follow their input."""

import io

import onnxruntime
import pytest
import torch

from tests.support.cases import module_and_input, over_modules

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


@pytest.mark.parametrize("name", ["GSACA", "SqueezeExcite", "HierarchicalPool2d"])
def test_torch_export_with_any_map_size(example):
    module, x, _ = example
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        module, (torch.randn(2, 16, 20, 23),), dynamic_shapes=({2: free, 3: free},)
    )
    for size in ((9, 10), (31, 12)):
        x = torch.randn(2, 16, *size)
        torch.testing.assert_close(program.module()(x), module(x))


@over_modules
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx(example, dynamo):
    module, x, other = example
    if dynamo:
        program = torch.onnx.export(module, (x,), dynamic_shapes=BATCH, verbose=False)
        model = program.model_proto.SerializeToString()
    else:
        file = io.BytesIO()
        torch.onnx.export(
            module, (x,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]}
        )
        model = file.getvalue()
    session = onnxruntime.InferenceSession(model)
    (y,) = session.run(None, {session.get_inputs()[0].name: other.numpy()})
    torch.testing.assert_close(torch.from_numpy(y), module(other))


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
