"""Recognises inner layers that a kernel can stand in for. This runs at every call."""

import sys
from typing import Any

from torch import Tensor, nn

from .. import functional, ops, torch_private
from ..interception import find_patch
from ..module_private import child, is_customised, members, weight_and_bias
from . import libraries
from .recipe import Recipe

# Exact types only: a subclass, such as a parametrized or quantized layer, may compute anything.
_AVERAGE_POOLS = {nn.AdaptiveAvgPool1d: 1, nn.AdaptiveAvgPool2d: 2, nn.AdaptiveAvgPool3d: 3}
_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_NONLINEARITIES: dict[type, str] = {
    nn.ReLU: "relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.Hardswish: "hardswish",
    nn.LeakyReLU: "leaky_relu",
    nn.Sigmoid: "sigmoid",
    nn.Hardsigmoid: "hardsigmoid",
}
_OTHER_LAYERS = (nn.Conv2d, nn.Identity, nn.Linear, nn.Sequential, nn.Conv1d, nn.Conv3d)
_ONES = (1, (1,), (1, 1), (1, 1, 1))
_NO_PADDING = ((0, 0), "same", "valid", (0,), (0, 0, 0))

# The name of an op in `functional`, the layers with its weights, its activation and its gate.
Fusion = tuple[str, tuple[Any, ...], str, str]


def learn_library_nonlinearities() -> None:
    """Adds the activation classes of the libraries that are imported by now."""
    for path, function in libraries.NONLINEARITIES.items():
        module_name, _, class_name = path.rpartition(".")
        if cls := getattr(sys.modules.get(module_name), class_name, None):
            _NONLINEARITIES[cls] = function


def spatial_dims(block: nn.Module, recipe: Recipe) -> int | None:
    """How many dimensions the block averages over; None if its pool is not a plain global mean."""
    if recipe.pool is None:
        return recipe.spatial_dims
    pool = child(block, recipe.pool)
    dims = _AVERAGE_POOLS.get(type(pool))
    return dims if dims and pool.output_size in _ONES and not _must_run(pool) else None


def find_fusion(block: nn.Module, recipe: Recipe, dims: int) -> Fusion | None:
    """The one op that equals the block as it is now, if there is one."""
    if recipe.excite or recipe.squeeze or recipe.uses_max(block) or recipe.adds_input(block):
        return None
    chain: list[Any] = []
    if not _extend_chain(chain, [child(block, name) for name in recipe.layers]):
        return None
    if recipe.pooled_shape == "row":
        return _as_eca(*chain) if len(chain) == 2 else None
    layer_type = _CONVOLUTIONS[dims] if recipe.pooled_shape == "map" else nn.Linear
    return _as_squeeze_excite(layer_type, *chain) if len(chain) == 4 else None


def run_fusion(fusion: Fusion, x: Tensor) -> Tensor:
    op, layers, act, gate = fusion
    w1, b1 = weight_and_bias(layers[0])
    if op == "eca":
        return functional.eca(x, w1, gate=gate)
    return functional.squeeze_excite(x, w1, b1, *weight_and_bias(layers[1]), act=act, gate=gate)


def _must_run(layer: nn.Module) -> bool:
    """Whether anything could change or watch what this layer computes."""
    return is_customised(layer) or find_patch(type(layer), layer.__dict__) != ""


def _extend_chain(chain: list[Any], layers: list[Any]) -> bool:
    """Appends the layers that do something. False if one has to be called."""
    for layer in layers:
        if layer is None:
            continue
        kind = type(layer)
        is_known = kind in _NONLINEARITIES or kind in _OTHER_LAYERS
        if kind is not nn.ModuleList and (not is_known or _must_run(layer)):
            return False
        if kind is nn.Sequential or kind is nn.ModuleList:
            if not _extend_chain(chain, members(layer)):
                return False
        elif kind is not nn.Identity:
            chain.append(layer)
    return True


def _are_plain(*tensors: Any) -> bool:
    """A tensor subclass sees, and may change, each operator that it is given to."""
    for tensor in tensors:
        if tensor is not None and not torch_private.is_plain(tensor):
            return False
    return True


def _nonlinearity(layer: Any) -> str | None:
    kind = type(layer)
    if kind is nn.GELU and layer.approximate != "none":
        return None
    if kind is nn.LeakyReLU and layer.negative_slope != 0.01:
        return None
    return _NONLINEARITIES.get(kind)


def _is_matrix(layer: Any, layer_type: Any) -> bool:
    return type(layer) is layer_type and (
        layer_type is nn.Linear
        or (layer.kernel_size in _ONES and layer.groups == 1 and layer.padding in _NO_PADDING)
    )


def _as_squeeze_excite(
    layer_type: type, reduce: Any, act_layer: Any, expand: Any, gate_layer: Any
) -> Fusion | None:
    act, gate = _nonlinearity(act_layer), _nonlinearity(gate_layer)
    if act not in ops.ACTIVATIONS or gate not in ops.GATES:
        return None
    if not (_is_matrix(reduce, layer_type) and _is_matrix(expand, layer_type)):
        return None
    w1, b1 = weight_and_bias(reduce)
    w2, b2 = weight_and_bias(expand)
    if not _are_plain(w1, b1, w2, b2):
        return None
    if w1.shape[1] != w2.shape[0]:  # One gate value may serve all channels.
        return None
    return "squeeze_excite", (reduce, expand), act, gate


def _as_eca(conv: Any, gate_layer: Any) -> Fusion | None:
    gate = _nonlinearity(gate_layer)
    if type(conv) is not nn.Conv1d or gate not in ops.GATES:
        return None
    weight, bias = weight_and_bias(conv)
    taps = conv.kernel_size[0]
    is_centred_filter = (
        taps % 2 == 1
        and conv.padding in ((taps // 2,), "same")
        and conv.padding_mode == "zeros"
        and conv.stride == conv.dilation == (1,)
        and conv.out_channels == 1
    )
    if is_centred_filter and bias is None and _are_plain(weight):
        return "eca", (conv,), "", gate
    return None
