"""Triton's run time, with every name in it that Triton does not document.

tests/triton_backend/test_triton_launcher.py pins each one.
"""

import functools
import os
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from triton import knobs
from triton.backends.driver import GPUDriver
from triton.runtime import driver

_OLDEST_CARD = (7, 5)
_OLDEST_BFLOAT16_CARD = (8, 0)


class Loaded(NamedTuple):
    """A kernel on one device. `run` checks nothing, and takes addresses in place of tensors.

    The call is `run(x, y, z, stream, function, metadata, None, None, None, *arguments)`, where the
    three Nones are for launch hooks and the arguments include the constexprs.
    """

    run: Callable[..., None]
    function: Any
    metadata: Any
    kernel: Any  # The binary stays loaded as long as this is alive.


def load(stage: Any, arguments: tuple[Any, ...]) -> Loaded:
    """Compiles for the current device, unless Triton's caches have the kernel."""
    options = {"num_warps": 4, "num_stages": 1}
    if driver.active.get_current_target().backend == "cuda":
        options["maxnreg"] = 255  # With no limit given, ptxas spills to reach one that it guesses.
    kernel = stage.warmup(*arguments, grid=(1,), **options)
    return Loaded(kernel.run, kernel.function, kernel.packed_metadata, kernel)


def is_watched() -> bool:
    """Whether a profiler has set a launch hook. Triton's own are chains, empty at first."""
    enter, leave = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


def obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why the kernels cannot run on such a tensor, or None if they can."""
    if device.type == "cpu":
        has_stand_in = driver._active is not None and not isinstance(driver._active, GPUDriver)
        return None if has_stand_in else "Triton takes CPU tensors only in a simulator"
    if device.type != "cuda":
        return f"the Triton kernels do not run on {device.type} devices"
    return _card_obstacle(device, dtype) or _launcher_obstacle()


def _card_obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    if torch.version.hip:
        return None
    found = torch.cuda.get_device_capability(device)
    needed = _OLDEST_BFLOAT16_CARD if dtype == torch.bfloat16 else _OLDEST_CARD
    if found >= needed:
        return None
    return (
        f"the card has compute capability {found[0]}.{found[1]}, and Triton needs "
        f"{needed[0]}.{needed[1]} for {dtype}"
    )


@functools.cache
def _launcher_obstacle() -> str | None:
    try:
        utilities = driver.active.utils  # Built from C on first use.
    except Exception as error:  # A missing compiler, header or library: each has its own type.
        return f"Triton cannot build its launcher ({error})"
    # Triton 3.6 builds a launcher for each kernel, so a cached build of the rest is not enough.
    compilers = knobs.build.impl, os.environ.get("CC"), shutil.which("gcc"), shutil.which("clang")
    if not hasattr(utilities, "launch") and not any(compilers):
        return "Triton cannot build its launcher (no C compiler was found; set CC)"
    return None
