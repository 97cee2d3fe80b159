"""The hardware and versions that a result came from."""

import platform

import timm
import torch
import torchvision

import chanattn_kernels


def describe(device: torch.device) -> dict[str, str | int]:
    return {
        "cpu": torch.cpu.get_capabilities()["cpu_name"],
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        **({"gpu": torch.cuda.get_device_name(device)} if device.type == "cuda" else {}),
        "python": platform.python_version(),
        **{
            package.__name__: str(package.__version__)
            for package in (torch, torchvision, timm, chanattn_kernels)
        },
    }
