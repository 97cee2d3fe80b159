"""Prints the static figures in docs/gpu-kernels.md: `python -m tests.triton_backend.figures`."""

import tempfile
import time

import torch
from triton import knobs

import chanattn_kernels as ck
from tests.support.cases import LAYOUTS
from tests.support.stand_in import compile_only
from tests.triton_backend.compiling import all_launches_of, unwritten_inputs
from tests.triton_backend.instruction_count import ARCH, SHAPES, is_map_pass, per_element_read

# Channels, side and hidden width of EfficientNet-B0's attention blocks at 224×224.
B0_BLOCKS = [
    *[(32, 112, 8), (96, 56, 4), (144, 56, 6), (144, 28, 6), (240, 28, 10), (240, 14, 10)],
    *[(480, 14, 20), (672, 14, 28), (672, 7, 28), (1152, 7, 48)],
]
BLOCKS = {
    "GSACA": lambda channels, hidden: ck.GSACA(channels, group_width=16),
    "MECA": lambda channels, hidden: ck.MECA(channels, rd_channels=hidden // 2, group_width=16),
    "SE": lambda channels, hidden: ck.SqueezeExcite(channels, rd_channels=hidden, act="silu"),
}


def print_instruction_counts():
    rows = {}
    for layout in LAYOUTS:
        for name in ("around-ghp", "around-avg", "around-avg_max"):
            for shape in SHAPES:
                inputs = unwritten_inputs(name, shape, layout=layout)
                for launch in filter(is_map_pass, all_launches_of(name, inputs, ARCH)):
                    row = rows.setdefault(f"{launch.name} {launch.arguments[-1].pool}", {})
                    row[layout, shape] = per_element_read(launch, inputs[0].numel())[0]
    for title, row in rows.items():
        print(
            f"{title:28}", *(f"{key[0]} {key[1][2]}: {count:4.1f} " for key, count in row.items())
        )


def print_compilations():
    for index, (name, make) in enumerate(BLOCKS.items()):
        for layout in LAYOUTS:
            with tempfile.TemporaryDirectory() as cache, knobs.cache.scope():
                knobs.cache.dir = cache
                start = time.perf_counter()
                with compile_only(86, device=f"{index} {layout}") as launches:
                    _step(make, layout)
                seconds = time.perf_counter() - start
            count = len({launch.binary for launch in launches})
            print(f"EfficientNet-B0, {name}, {layout}: {count} compilations in {seconds:.0f} s")


def _step(make, layout):
    for channels, side, hidden in B0_BLOCKS:
        x = unwritten_inputs("ghp", (32, channels, side, side), layout=layout)[0]
        with ck.use_backend("triton"):
            make(channels, hidden)(x).backward(torch.empty_like(x))


if __name__ == "__main__":
    print_instruction_counts()
    print_compilations()
