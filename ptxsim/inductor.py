"""Has `torch.compile` write and tune its CUDA kernels for CPU tensors, to run in the simulator.

The graphs are traced on the CPU and then moved to fake CUDA tensors, so Inductor fuses as it does
for a GPU. This patches private names of torch 2.14, so give it a process of its own.
"""

import contextlib
import functools
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._dynamo.device_interface import CpuInterface
from torch._guards import detect_fake_mode
from torch._inductor import compile_fx, config
from torch._inductor.runtime import hints, triton_heuristics
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from triton.runtime import driver

from .gpus import GPUS, Gpu
from .machine import flush_l2
from .records import Record

# A launch and two trips to memory: about the least that a cuBLAS product takes.
LIBRARY_CALL_MICROSECONDS = 3.0
_CUDA = torch.device("cuda", 0)
_LIBRARY_CALL = re.compile(r"^ +(?:\w+ = )?(?:extern_kernels|torch\.ops\.aten)\.(\w+)", re.M)


@contextlib.contextmanager
def gpu_code() -> Iterator[Callable[..., Any]]:
    """Use it inside `simulate`. Yields a stand-in for `torch.compile`.

    A first call tunes, so record the second.
    """
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
        config.patch(compile_threads=1, force_disable_caches=True, use_static_cuda_launcher=False),
        mock.patch.multiple(
            triton_heuristics.CachingAutotuner,
            get_device_interface=lambda _: _Interface,
            bench=_modelled_time,
        ),
        warnings.catch_warnings(),
        contextlib.ExitStack() as patches,
    ):
        warnings.simplefilter("ignore")
        for name, value in _cuda_stand_ins(GPUS[driver.active.name]).items():
            patches.enter_context(mock.patch(name, value))
        backend = functools.partial(compile_fx.compile_fx, inner_compile=_compile_for_cuda)
        yield functools.partial(torch.compile, backend=backend, dynamic=False)


class _Interface(CpuInterface):
    @staticmethod
    def _zero(*_: Any) -> Any:
        return 0

    current_device = exchange_device = maybe_exchange_device = _zero  # type: ignore[assignment]
    get_raw_stream = synchronize = _zero  # type: ignore[assignment]


def _cuda_stand_ins(gpu: Gpu) -> dict[str, Any]:
    major, minor = divmod(gpu.arch, 10)
    described = hints.DeviceProperties(
        "cuda", 0, gpu.processors, gpu.arch, major, 65536, gpu.threads, 1024, 32
    )
    properties = SimpleNamespace(
        **described._asdict(), minor=minor, name="", gcnArchName="", L2_cache_size=gpu.l2_bytes
    )
    guards: Any = torch._C._dynamo.guards
    interface = "torch._dynamo.device_interface.CudaInterface"
    return {
        "torch._C._dynamo.guards._empty_strided_cuda": guards._empty_strided_cpu,
        "torch._C._cuda_getCurrentRawStream": lambda _: 0,
        f"{interface}.get_device_properties": lambda *_: properties,
        f"{interface}.is_bf16_supported": lambda *_, **__: True,
        "torch._inductor.runtime.hints.DeviceProperties.create": lambda _: described,
        "torch._inductor.runtime.triton_helpers.set_driver_to_gpu": lambda: None,
        "torch._inductor.scheduler.has_triton": lambda: True,
        "torch.cuda._DeviceGuard": contextlib.nullcontext,
        "torch.cuda.current_device": lambda: 0,
        "torch.cuda.get_device_capability": lambda *_: (major, minor),
        "torch.cuda.get_device_properties": lambda *_: properties,
        "torch.cuda.set_device": lambda _: None,
    }


def _compile_for_cuda(graph: torch.fx.GraphModule, inputs: list[Any], **options: Any) -> Any:
    mode: Any = detect_fake_mode(inputs)
    with mode:
        inputs = [
            torch.empty_strided(given.shape, given.stride(), dtype=given.dtype, device=_CUDA)
            for given in inputs
        ]
    for node in graph.graph.nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate(
            (node.args, node.kwargs),
            lambda value: _CUDA if isinstance(value, torch.device) else value,
        )
    graph.recompile()
    FakeTensorProp(graph, mode).propagate_dont_convert_inputs(*inputs)
    compiled: Any = compile_fx.compile_fx_inner(graph, inputs, **options)
    calls = _LIBRARY_CALL.findall(compiled.source_code)
    calls += [name for name in calls if name == "convolution_backward"]  # One for each gradient.
    run = compiled.current_callable

    def run_and_record(arguments: list[Any]) -> Any:
        driver.active.records.extend(map(_library_record, calls))
        return run(arguments)

    compiled.current_callable = run_and_record
    return compiled


def _library_record(name: str) -> Record:
    time = LIBRARY_CALL_MICROSECONDS
    return Record(f"library {name}", instructions=0, dram_bytes=0, microseconds=time)


def _modelled_time(tuner: Any, launcher: Any, *arguments: Any, **_: Any) -> float:
    """The autotuner picks by it, from a cold cache."""
    flush_l2()
    launcher(*tuner.maybe_clone_args({}, *arguments)[0], stream=0)
    return driver.active.records.pop().microseconds
