"""Accelerated models under PyTorch's compilers and tracers."""

import pytest
import torch
from timm.layers import BatchNormAct2d, EcaModule, EffectiveSEModule, GlobalContext, SEModule
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.ops import Conv2dNormActivation, SqueezeExcitation

import chanattn_kernels as ck

from .support import CHANNELS as C
from .support import assert_same_function, feature_map, network, twins

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")


@pytest.fixture
def models():
    blocks = [SqueezeExcitation(C, 4), SEModule(C), EcaModule(C), EffectiveSEModule(C, True)]
    norms = [BatchNormAct2d(C), Conv2dNormActivation(C, C)]
    return twins(network(nn.Sequential(*blocks, *norms, GlobalContext(C, rd_channels=4))))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_compiler_gets_the_stock_graph(models, dynamic):
    operators = []

    def backend(graph, inputs):
        operators.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    torch.compiler.reset()
    options = {"fullgraph": True, "dynamic": dynamic, "backend": backend}
    assert_same_function(*[torch.compile(model, **options) for model in models])
    assert len(operators) == 2
    assert operators[1] == operators[0]


def test_compile_sees_a_layer_replaced_later():
    stock, fast = twins()
    torch.compiler.reset()
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    assert_same_function(stock, compiled)
    stock[1].activation = fast[1].activation = nn.Tanh()
    assert_same_function(stock, compiled)


@pytest.mark.parametrize("strict", [False, True])
def test_export_gives_the_stock_graph(models, strict):
    x = feature_map()
    stock, fast = [torch.export.export(model, (x,), strict=strict) for model in models]
    assert [node.target for node in fast.graph.nodes] == [node.target for node in stock.graph.nodes]
    x = feature_map()
    torch.testing.assert_close(fast.module()(x), models[0](x))


@pytest.mark.parametrize(
    "pick", [lambda model: model, lambda model: model[1][0]], ids=["model", "block"]
)
def test_fx_gives_the_stock_graph(models, pick):
    stock, fast = [torch.fx.symbolic_trace(pick(model)) for model in models]
    assert fast.code == stock.code
    assert_same_function(stock, fast)


def test_features_can_be_extracted_from_inside_a_block():
    x = feature_map()
    extractors = [create_feature_extractor(m, ["1.fc2"]) for m in twins(network(SEModule(C)))]
    torch.testing.assert_close(*[extractor(x) for extractor in extractors])


def test_jit_trace(models):
    stock, fast = models
    assert_same_function(stock, torch.jit.trace(fast, feature_map()))


def test_jit_script_restores_the_model_and_says_so():
    stock, fast = twins()
    with pytest.warns(UserWarning, match="undone accelerate"):
        scripted = torch.jit.script(fast)
    assert_same_function(stock, scripted)
    assert type(fast[1]) is SqueezeExcitation
    assert "TorchScript" in ck.accelerate(scripted).left_alone[0].reason
