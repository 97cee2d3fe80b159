"""The hardware and versions that a measurement belongs to."""

import platform

import torch

from ..backends.selection import backend_for
from ..version import __version__


def default_device() -> torch.device:
    """The GPU, where there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe(device: torch.device) -> dict[str, str]:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        found = torch.cpu.get_capabilities()
        kind = torch.backends.cpu.get_cpu_capability()
        hardware = f"{found['cpu_name']}, {kind}, {torch.get_num_threads()} threads"
    return {
        "device": device.type,
        "hardware": hardware,
        "back end": backend_for(torch.empty(0, device=device)),
        "chanattn_kernels": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
    }
