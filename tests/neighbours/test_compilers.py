"""A block with its neighbours under `torch.compile`, and in exported models."""

import onnxruntime
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.neighbours.test_norms import FUSED_NORMS, fp64_layer
from tests.support.layers import LAYERS, layer_and_inputs, outcome, over_layers, stepwise
from tests.test_compile import OurCalls, Recorder, _fresh_compiler  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def compiling(**options):
    function = torch.compile(lambda layer, *inputs: layer(*inputs), fullgraph=True, **options)
    return {"call": function, "steps": 2}


@over_layers([*LAYERS, ("CLocal", {"pre_act": "relu", "shortcut": True})])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.many_kernels
def test_one_graph_with_the_norm_inside_our_operator(kernels, kind, training):
    (layer, inputs), recorder = fp64_layer(kind, kernels), Recorder()
    found = outcome(
        layer.train(training), inputs, **compiling(backend=recorder.backend, dynamic=training)
    )
    torch.testing.assert_close(found, outcome(stepwise(layer), inputs, steps=2))
    forward, backward = recorder.graphs
    assert "chanattn_kernels.forward" in forward
    assert "batch_norm" not in forward + backward


@pytest.mark.parametrize("name", FUSED_NORMS)
def test_kinds_of_norm(name):
    layer, inputs = fp64_layer("resnet", norm=FUSED_NORMS[name]())
    found = outcome(layer, inputs, **compiling(backend="aot_eager"))
    torch.testing.assert_close(found, outcome(stepwise(layer), inputs, steps=2))


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_inductor_updates_the_statistics_as_often_as_stock(is_checkpointed):
    def call(layer, *inputs):
        return (
            checkpoint(layer, *inputs, use_reentrant=False) if is_checkpointed else layer(*inputs)
        )

    layer, inputs = fp64_layer("resnet")
    found = outcome(layer, inputs, 2, torch.compile(call, fullgraph=True))
    stock = torch.compile(call, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(found, outcome(stepwise(layer), inputs, 2, stock))


@over_layers()
def test_opcheck(kernels, kind):
    layer, inputs = fp64_layer(kind, kernels)
    seen = OurCalls()

    def backend(graph, _):
        return torch._dynamo.backends.common.aot_autograd(fw_compiler=watch)(graph, _)

    def watch(graph, _):
        def run(arguments):
            with seen:
                return graph(*arguments)

        run._boxed_call = True
        return run

    outcome(layer, inputs, call=compiling(backend=backend)["call"])
    assert len(seen.calls) == 2
    for operator, arguments in seen.calls:
        torch.library.opcheck(operator, arguments)


@over_layers()
@pytest.mark.parametrize("exporter", ["export", "trace", "fx", "onnx"])
def test_exports_hold_standard_operators(kind, exporter):
    layer, inputs = layer_and_inputs(kind)
    inputs = tuple(t.detach() for t in inputs)
    others, expected = [t.flip(0) + 1 for t in inputs], stepwise(layer.eval())
    if exporter == "onnx":
        model = torch.onnx.export(layer, inputs, verbose=False).model_proto.SerializeToString()
        session = onnxruntime.InferenceSession(model)
        feed = {i.name: t.numpy() for i, t in zip(session.get_inputs(), others, strict=True)}
        torch.testing.assert_close(torch.from_numpy(session.run(None, feed)[0]), expected(*others))
        return
    graph = {
        "export": lambda: torch.export.export(layer, inputs).module(),
        "trace": lambda: torch.jit.trace(layer, inputs),
        "fx": lambda: torch.fx.symbolic_trace(
            layer, {} if layer.has_shortcut else {"shortcut": None}
        ),
    }[exporter]()
    assert "chanattn_kernels." not in graph.code
    torch.testing.assert_close(graph(*others), expected(*others))


def test_an_export_in_training_updates_the_statistics():
    layer, inputs = fp64_layer("resnet")
    expected = outcome(stepwise(layer), inputs)
    exported = torch.export.export(layer, tuple(inputs)).module()
    torch.testing.assert_close(exported(*inputs), expected[0])
    torch.testing.assert_close(list(exported.buffers()), expected[-3:])
