"""A compiled kernel. What is slow to find out about it is found on demand."""

import functools
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from triton import knobs
from triton.runtime.cache import get_cache_manager

from . import compiler
from .machine import Program


class Binary:
    def __init__(self, image: bytes, metadata: Any) -> None:
        self.name: str = metadata.name
        self.shared_bytes: int = metadata.shared
        self._image, self._metadata = image, metadata

    def __repr__(self) -> str:
        return f"<{self.name} for {self._metadata.target.arch}>"

    @property
    def ptx(self) -> str:
        if self._is_amd:
            raise ValueError(f"{self} has no PTX")
        return self._image.decode()

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.ptx)

    @property
    def registers(self) -> int:
        """For each thread, like `spilled_bytes`."""
        return self._resources[0]

    @property
    def spilled_bytes(self) -> int:
        return self._resources[1]

    @property
    def _is_amd(self) -> bool:
        return self._metadata.target.backend == "hip"

    @functools.cached_property
    def _resources(self) -> list[int]:
        if self._is_amd:
            fields = (b".vgpr_count", b".private_segment_fixed_size")
            return [_packed_integer(self._image, name) for name in fields]
        cache, name = get_cache_manager(self._metadata.hash), "resources.json"
        if not cache.has_file(name):
            resources = _cubin_resources(compiler.assemble(self.ptx, self._metadata))
            cache.put(json.dumps(resources), name)
        return json.loads(Path(cache.get_file(name)).read_text())


def _cubin_resources(cubin: bytes) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        usage = subprocess.check_output(
            [knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True
        )
    return [int(re.findall(rf"\b{name}:(\d+)", usage)[0]) for name in ("REG", "STACK")]


def _packed_integer(image: bytes, name: bytes) -> int:
    """A field of the MessagePack metadata in an AMD binary."""
    at = image.index(name) + len(name)
    length = {0xCC: 1, 0xCD: 2, 0xCE: 4}.get(image[at])
    return image[at] if length is None else int.from_bytes(image[at + 1 : at + 1 + length], "big")
