"""Makes Triton's interpreter a fair judge of values and addresses, and quicker."""

import dataclasses

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

_installed = False


def install():
    """Call once `TRITON_INTERPRET=1` is set. Further calls do nothing."""
    global _installed
    if not _installed:
        _installed = True
        _convert_bfloat16_exactly()
        _check_addresses()
        _allow_scalars_in_range()
        _patch_language_once_per_launch()
        _skip_overflow_checks()


def _convert_bfloat16_exactly():
    """The interpreter truncates to bf16, where a GPU rounds to the nearest even value."""
    builder = interpreter.InterpreterBuilder
    stock = builder.cast_impl

    def convert(self, value, wanted):
        pair = value.dtype.scalar, wanted.scalar
        if pair == (tl.float32, tl.bfloat16):
            rounded = torch.tensor(value.data).to(torch.bfloat16)
            return interpreter.TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)
        if pair == (tl.bfloat16, tl.float32):
            widened = (value.data.astype(np.uint32) << 16).view(np.float32)
            return interpreter.TensorHandle(widened, tl.float32)
        assert tl.bfloat16 not in pair, f"no exact conversion from {pair[0]} to {pair[1]}"
        return stock(self, value, wanted)

    builder.cast_impl = convert


def _check_addresses():
    """Each load and store must lie within one of the launch's tensors."""
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    launch, load, store = executor.__call__, builder.create_masked_load, builder.create_masked_store
    extents = []

    def launch_within_tensors(self, *arguments, **options):
        given = (*arguments, *options.values())
        extents[:] = [_extent(tensor) for tensor in given if isinstance(tensor, torch.Tensor)]
        with np.errstate(all="ignore"):  # Masked lanes compute with whatever they hold.
            return launch(self, *arguments, **options)

    def check(kind, pointers, mask):
        addresses, active = np.broadcast_arrays(pointers.data, mask.data)
        addresses = addresses[active.astype(bool)]
        if addresses.size:
            low, high = int(addresses.min()), int(addresses.max())
            if not any(low in extent and high in extent for extent in extents):
                raise IndexError(f"out-of-bounds {kind}")

    def checked_load(self, pointers, mask, *rest, **options):
        check("load", pointers, mask)
        return load(self, pointers, mask, *rest, **options)

    def checked_store(self, pointers, value, mask, *rest, **options):
        check("store", pointers, mask)
        return store(self, pointers, value, mask, *rest, **options)

    executor.__call__ = launch_within_tensors
    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store


def _extent(tensor):
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    elements = 1 + sum((size - 1) * stride for size, stride in steps)
    return range(tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size())


def _allow_scalars_in_range():
    """Triton 3.6 calls `int` on an array of one element, which NumPy 2.4 refuses."""
    stock = interpreter._patch_lang_tensor

    def patch(tensor_class, scope):
        stock(tensor_class, scope)
        scope.set_attr(tensor_class, "__index__", lambda scalar: int(scalar.handle.data.flat[0]))

    interpreter._patch_lang_tensor = patch


def _patch_language_once_per_launch():
    """Each call of a helper walks all of `triton.language` again, which is most of the time."""
    executor = interpreter.GridExecutor
    launch, stock = executor.__call__, interpreter._patch_lang
    scopes = {}

    def launch_afresh(self, *arguments, **options):
        scopes.clear()
        return launch(self, *arguments, **options)

    def patch(function):
        is_ours = function.__globals__.get("tl") is tl
        key = "tl" if is_ours else function.__module__
        if key not in scopes:
            scopes[key] = stock(function)
        return scopes[key]

    executor.__call__, interpreter._patch_lang = launch_afresh, patch


def _skip_overflow_checks():
    """They take half of the time, and outside debug mode their verdict is thrown away."""
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
