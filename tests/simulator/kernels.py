"""Small Triton kernels, some with a fault that can be switched on."""

import triton
import triton.language as tl


@triton.jit
def softmax(x, y, width, BLOCK: tl.constexpr):
    place, mask = tl.program_id(0) * width + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < width
    row = tl.load(x + place, mask, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + place, weights / tl.sum(weights), mask)


@triton.jit
def product(a, b, c, PRECISION: tl.constexpr):
    place = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    left, right = tl.load(a + place), tl.load(b + place)
    tl.store(
        c + place, tl.dot(left, right, input_precision=PRECISION, out_dtype=c.dtype.element_ty)
    )


@triton.jit
def copy(x, y, start=0, CLAIMS_ALIGNMENT: tl.constexpr = False):
    place = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    source = start + place
    if CLAIMS_ALIGNMENT:
        source = tl.max_contiguous(tl.multiple_of(source, 16), 16)
    tl.store(y + place, tl.load(x + source))


@triton.jit
def reverse_through_memory(x, scratch, y, BARRIER: tl.constexpr, SHIFT: tl.constexpr):
    own, place = tl.program_id(0) * 1024, tl.arange(0, 1024)
    tl.store(scratch + own + place, tl.load(x + own + place))
    if BARRIER:
        tl.debug_barrier()
    tl.store(y + own + place, tl.load(scratch + (own ^ SHIFT) + 1023 - place))


@triton.jit
def count_blocks(counter, places):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    tl.store(places + tl.atomic_add(counter, 1, sem="relaxed"), x + 10 * y + 100 * z)


@triton.jit
def apply_assembly(x, y, ASSEMBLY: tl.constexpr):
    place = tl.arange(0, 128)
    value = tl.load(x + place)
    tl.store(y + place, tl.inline_asm_elementwise(ASSEMBLY, "=r,r", [value], tl.int32, False, 1))


@triton.jit
def fill_from_each_block(y, step):
    tl.store(y + tl.arange(0, 1024), 7 + step * tl.program_id(0))
