"""A mock of the CUDA library. Every function succeeds, and a launch calls `receiver`."""

import re
import subprocess
from pathlib import Path

from triton.backends.nvidia import driver as nvidia

NAME = "libcuda.so.1"
_LAUNCH = """
void (*receiver)(void*, void**);
int cuLaunchKernelEx(void* grid, void* f, void** values) { receiver(grid, values); return 0; }
"""


def build(folder):
    """The environment of a process that has the mock before any import can load the real one."""
    sources = "".join(Path(nvidia.__file__).with_suffix(s).read_text() for s in (".c", ".py"))
    names = set(re.findall(r"\bcu[A-Z]\w+", sources)) - {"cuLaunchKernelEx"}
    stubs = [f"int {name}{version}() {{ return 0; }}" for name in names for version in ("", "_v2")]
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{NAME}", "-xc", "-", "-o", folder / NAME]
    subprocess.run(command, input="\n".join([*stubs, _LAUNCH]), text=True, check=True)
    return {
        "LD_PRELOAD": str(folder / NAME),
        "TRITON_LIBCUDA_PATH": str(folder),
        "CUDA_VISIBLE_DEVICES": "",
    }
