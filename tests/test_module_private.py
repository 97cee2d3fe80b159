"""Pins the private parts of `nn.Module` that conversion relies on."""

import pytest
import torch
from torch import nn
from torch.nn.modules import module as torch_module

from chanattn_kernels import module_private

HOOKS = ["forward", "forward_pre", "full_backward", "full_backward_pre"]


@pytest.mark.parametrize("kind", HOOKS)
def test_every_kind_of_hook_is_seen(kind, monkeypatch):
    monkeypatch.setattr(torch_module, "_global_is_full_backward_hook", None)
    layer = nn.ReLU()
    with getattr(layer, f"register_{kind}_hook")(print):
        assert module_private.is_customised(layer)
        assert not module_private.has_legacy_backward_hook(layer)
    with getattr(torch_module, f"register_module_{kind}_hook")(print):
        assert module_private.has_global_hooks()
    assert not module_private.is_customised(layer)
    assert not module_private.has_global_hooks()


def test_a_module_call_consults_no_other_hooks():
    names = {name for name in nn.Module._call_impl.__code__.co_names if name.endswith("_hooks")}
    kinds = {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"}
    assert names == kinds | {f"_global{kind}" for kind in kinds}


def test_a_call_goes_through_the_known_methods():
    assert set(nn.Module.__call__.__code__.co_names) == {"_compiled_call_impl", "_call_impl"}
    assert set(module_private.CALL_METHODS) <= vars(nn.Module).keys()
    layer = nn.ReLU()
    layer.compile(backend="eager")
    assert module_private.is_customised(layer)


def test_legacy_backward_hooks_are_told_apart():
    layer = nn.ReLU()
    layer.register_backward_hook(print)
    assert module_private.has_legacy_backward_hook(layer)


def test_layers_and_weights_are_found():
    layer = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(layer, layer)
    assert module_private.member(model, module_private.table_of(model, "1"), "1") is layer
    assert module_private.table_of(layer, "in_features") == ""
    assert module_private.members(model) == [layer, layer]
    weight, bias = module_private.weight_and_bias(layer)
    assert weight is layer.weight
    assert bias is None


def test_buffers_are_found_wherever_they_are_kept():
    norm = nn.BatchNorm2d(2)
    assert module_private.buffer(norm, "running_mean") is norm.running_mean
    del norm.running_var
    norm.running_var = torch.ones(2)
    assert module_private.buffer(norm, "running_var") is norm.running_var


def test_a_bare_copy_has_converted_state_and_no_hooks():
    norm = nn.BatchNorm1d(2)
    norm.register_forward_hook(print)
    twin = module_private.bare_copy(norm, lambda value, is_buffer: None if is_buffer else value)
    assert (twin.eps, twin.running_var) == (norm.eps, None)
    assert twin.weight is norm.weight
    assert not module_private.is_customised(twin)


def test_diverted_calls_pass_global_hooks_by():
    layer = nn.ReLU()
    module_private.divert_calls(layer, torch.neg)
    with torch_module.register_module_forward_hook(lambda *_: 0):
        assert layer(torch.ones(())) == -1
