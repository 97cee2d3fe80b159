"""A Triton driver for a GPU that is not there."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from . import compiler
from .arguments import parameter_bits
from .binaries import Binary
from .errors import KernelFault
from .gpus import TARGETS
from .records import Record

Run = Callable[[Record, list[int]], None]  # Takes a launch, and its parameters' bits.
_MOST_THREADS = 1024
_binaries: dict[str, Binary] = {}


class Driver:
    def __init__(self, name: str) -> None:
        self.name, self.target = name, TARGETS[name]
        self.utils = self
        self.run: Run | None = None
        self.records: list[Record] | None = None
        # Triton keeps its kernels by device, so a number would mix ours with a real GPU's.
        self._device: object = name
        self._loading = threading.local()

    def get_current_target(self) -> GPUTarget:
        arch = self.target.arch
        return GPUTarget("hip", arch, 64) if isinstance(arch, str) else GPUTarget("cuda", arch, 32)

    def get_current_device(self) -> object:
        return self._device

    def set_current_device(self, device: object) -> None:
        self._device = device

    def get_current_stream(self, device: object) -> object:
        return 0

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {
            "multiprocessor_count": self.target.processors,
            "max_shared_mem": self.target.shared_bytes,
            "l2_cache_size": self.target.l2_bytes,
        }

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        self._loading.metadata = metadata  # Triton calls `load_binary` next, without it.
        return functools.partial(self._launch, list(source.signature.values()))

    def load_binary(self, name: str, image: bytes, *_: Any) -> tuple[None, Binary, int, int, int]:
        # A module of None spares Triton 3.8 from unloading it when another driver is active.
        return None, _binary(image, self._loading.metadata), 0, 0, _MOST_THREADS

    def _launch(
        self,
        types: list[Any],
        x: int,
        y: int,
        z: int,
        stream: object,
        binary: Binary,
        _packed_metadata: Any,
        details: Any,
        enter_hook: Any,
        exit_hook: Any,
        *arguments: Any,
    ) -> None:
        if self.records is None or 0 in (x, y, z):
            return
        if not (0 < x < 2**31 and 0 < y < 2**16 and 0 < z < 2**16):
            raise KernelFault(f"{binary.name} has a grid that no GPU takes: {(x, y, z)}")
        if enter_hook is not None:
            enter_hook(details)
        record = Record(binary.name, (x, y, z), binary, self._device, stream)
        if self.run:
            self.run(record, parameter_bits(types, arguments))
        self.records.append(record)
        if exit_hook is not None:
            exit_hook(details)


def _binary(image: bytes, metadata: Any) -> Binary:
    """One for each compilation, although Triton loads a kernel with no module again and again."""
    return _binaries.setdefault(metadata.hash, Binary(image, metadata))


# One for each GPU, since the kernels that Triton has loaded keep their driver.
_driver_for = functools.cache(Driver)


@contextlib.contextmanager
def activated(name: str, records: list[Record] | None, run: Run | None = None) -> Iterator[None]:
    """For all threads. With no list for records, launches do nothing."""
    if name not in TARGETS:
        raise ValueError(f"gpu must be one of {list(TARGETS)}; got {name!r}")
    ours = _driver_for(name)
    previous = driver._active, ours.records, ours.run
    driver.set_active(ours)
    ours.records, ours.run = records, run
    try:
        with compiler.stopping_at_ptx():
            yield
    finally:
        active, ours.records, ours.run = previous
        driver.set_active(active)
