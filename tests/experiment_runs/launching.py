"""Starts two processes under torchrun."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
needs_loopback = pytest.mark.skipif(
    sys.platform != "linux", reason="names Linux's loopback interface"
)


def torchrun(*program):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launcher = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    return subprocess.run(
        [sys.executable, "-m", *launcher.split(), *program],
        cwd=REPOSITORY,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
