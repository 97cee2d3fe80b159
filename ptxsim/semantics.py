"""What each computing PTX instruction does to a warp's registers, as C.

A handler is `void handler(u64 **r, u32 mask)`. Operand i of lane l is `r[i][l]`, outputs first.
"""

import re

from .datatypes import FLOATS, INTEGERS, PAIRS, TYPES, bits_of, split_mnemonic
from .errors import Unsupported
from .expressions import ORDERS, expression

COLLECTIVES = ("shfl", "redux", "vote", "bar", "mma")
_TO_WHOLE = {
    "rni": "__builtin_rint",
    "rzi": "__builtin_trunc",
    "rmi": "__builtin_floor",
    "rpi": "__builtin_ceil",
}
# Any other modifier is refused, so that none is ignored by mistake.
_KNOWN_OPTIONS = {
    *("rn", "rna", "rm", "ftz", "sat", "approx", "full", "NaN", "nan", "num"),
    *("wide", "l", "r", "wrap", "to", "global"),
    *_TO_WHOLE,
    *ORDERS,
    *(f"{order}u" for order in ORDERS),
}


def handler_body(mnemonic: str, outputs: int, inputs: int) -> str:
    name, kinds, options = split_mnemonic(mnemonic)
    try:
        if name in COLLECTIVES:
            return _collective(name, options, kinds)
        if not _KNOWN_OPTIONS.issuperset(options):
            raise KeyError(name)
        if name == "cvt":
            return _conversion(options, kinds[0], kinds[-1])
        if name == "mov" and outputs + inputs > 2:
            return _packing(bits_of(kinds[0]), outputs, inputs)
        return _arithmetic(name, options, kinds, outputs, inputs)
    except LookupError as error:
        raise Unsupported(f"{mnemonic}: add it to ptxsim/semantics.py") from error


def _get(kind: str, value: str, flushes: bool = False) -> str:
    if kind not in FLOATS:
        return f"({TYPES[kind]})({value})"
    return f"flush(get_f32({value}))" if flushes and kind == "f32" else f"get_{kind}({value})"


def _put(kind: str, value: str, flushes: bool = False) -> str:
    if kind not in FLOATS:
        return f"({TYPES[kind]})({value})"
    return f"put_f32(flush({value}))" if flushes and kind == "f32" else f"put_{kind}({value})"


def _store(*values: str, setup: str = "") -> str:
    """All lanes are computed before any is stored, since a result may overwrite an operand."""
    computed = "".join(f"out[{i}][l] = {value};" for i, value in enumerate(values))
    stored = "".join(
        f"LANES r[{i}][l] = mask >> l & 1 ? out[{i}][l] : r[{i}][l];" for i in range(len(values))
    )
    return f"u64 out[{len(values)}][32]; LANES {{ {setup} {computed} }} {stored}"


def _arithmetic(name: str, options: list[str], kinds: list[str], outputs: int, inputs: int) -> str:
    kind, flushes = PAIRS.get(kinds[0], kinds[0]), "ftz" in options
    bits = bits_of(kind)
    widened = f"{kind[0]}{2 * bits}" if "wide" in options else kind
    if len(kinds) > 1:  # Mixed precision: only the addend has the result's type.
        operands = [kinds[1]] * {"add": 1, "sub": 1, "fma": 2}[name] + [kind]
    else:
        operands = {
            "shl": [kind, "u32"],
            "shr": [kind, "u32"],
            "selp": [kind, kind, "pred"],
            "bfe": [kind, "u32", "u32"],
            "mad": [kind, kind, widened],
        }.get(name, [kind] * inputs)
    value = expression(name, options, kind)
    if name in ("min", "max") and inputs == 3:
        value = f"({{ a = {value}; b = c; {value}; }})"
    ignores_an_input = len({*re.findall(r"\b[a-d]\b", value)}) < inputs and name != "exch"
    if ignores_an_input or "sat" in options:
        raise KeyError(name)

    def from_bit(shift: int) -> str:
        loads = ""
        for i, given in enumerate(operands):
            held = _get(given, f"r[{outputs + i}][l] >> {shift}", flushes)
            loads += f"{TYPES[given]} {'abcd'[i]} = {held};"
        return f"({{ {loads} {_put('pred' if name == 'setp' else widened, value, flushes)}; }})"

    if kinds[0] not in PAIRS:
        return _store(from_bit(0))
    low, high = from_bit(0), from_bit(bits)
    if outputs == 2:
        return _store(low, high)
    return _store(f"{low} & {2**bits - 1}u | (u64){high} << {bits}")


def _conversion(options: list[str], to: str, source: str) -> str:
    flushes = "ftz" in options
    if to in PAIRS:
        high, low = (_put(PAIRS[to], _get(source, f"r[{i}][l]")) for i in (1, 2))
        return _store(f"{high} << 16 | {low}")
    value = _get(source, "r[1][l]", flushes)
    if rounding := next((_TO_WHOLE[option] for option in options if option in _TO_WHOLE), None):
        value = f"{rounding}({value})"
    elif "rm" in options:
        raise KeyError("cvt")
    if to == "tf32":
        return _store("(r[1][l] + 0x1000) & 0xffffe000")
    if source in FLOATS and (to in INTEGERS or "sat" in options):
        is_signed = to[0] == "s"
        bound = 2 ** (bits_of(to) - is_signed)
        least, most = (0, 1) if to in FLOATS else (-bound * is_signed, bound - 1)
        clamped = f"{value} < {least}.L ? {least}.L : {value} > {most}.L ? {most}.L : {value}"
        value = f"({value} != {value} ? 0 : {clamped})"
    return _store(_put(to, value, flushes))


def _packing(bits: int, outputs: int, inputs: int) -> str:
    width = bits // max(outputs, inputs)
    ones = f"{2**width - 1}ull"
    if outputs > 1:
        return _store(*(f"r[{outputs}][l] >> {i * width} & {ones}" for i in range(outputs)))
    return _store(" | ".join(f"(r[{1 + i}][l] & {ones}) << {i * width}" for i in range(inputs)))


def _collective(name: str, options: list[str], kinds: list[str]) -> str:
    if name == "shfl":
        return _shuffle(options[1])
    if name == "redux":
        return _reduction(options, kinds[0])
    if name == "vote":
        result = {"ballot": "votes", "any": "votes != 0", "all": "votes == mask"}[options[1]]
        return "u32 votes = 0; LANES votes |= (u32)(r[1][l] != 0) << l & mask;" + _store(result)
    if name == "mma":
        return _matrix_product(options[2], *kinds[:2])
    return ""  # bar.warp.sync


def _shuffle(mode: str) -> str:
    lane = {"bfly": "l ^ b", "idx": "(l & keep) | (b & ~keep)", "up": "l - b", "down": "l + b"}
    setup = f"int b = r[2][l] & 31, keep = r[3][l] >> 8 & 31, from = {lane[mode]};"
    inside = f"from {'>=' if mode == 'up' else '<='} ((l & keep) | ((int)r[3][l] & 31 & ~keep))"
    return _store(f"r[1][{inside} ? from : l]", setup=setup)


def _reduction(options: list[str], kind: str) -> str:
    first = f"{TYPES[kind]} a = {_get(kind, 'r[1][l]')};"
    others = "for (int o = 0; o < 32; ++o) if (o != l && (r[2][l] & mask) >> o & 1)"
    step = (
        f"{TYPES[kind]} b = {_get(kind, 'r[1][o]')}; a = {expression(options[1], options, kind)};"
    )
    return _store(_put(kind, "a"), setup=f"{first} {others} {{ {step} }}")


def _matrix_product(shape: str, result: str, given: str) -> str:
    """d = a·b + c, with the fragments laid out as the PTX manual has them for `mma`."""
    if result == "f16":
        raise KeyError("mma")
    rows, _, depth = map(int, re.findall(r"\d+", shape))
    packed, halves = 2 if bits_of(given) == 16 else 1, rows // 8
    per_register = 4 * packed  # Steps along k.
    first_a = 2 * halves
    first_b = first_a + halves * depth // per_register
    first_c = first_b + depth // per_register

    def element(register: str, group: str) -> str:
        return _get(given, f"r[{register}][{group} * 4 + k / {packed} % 4] >> 16 * (k % {packed})")

    def total(i: int) -> str:
        a = element(f"{first_a} + k / {per_register} * {halves} + {i // 2}", "l / 4")
        b = element(f"{first_b} + k / {per_register}", f"(l % 4 * 2 + {i % 2})")
        loop = f"for (int k = 0; k < {depth}; ++k) t += (double){a} * {b};"
        return f"({{ double t = {_get(result, f'r[{first_c + i}][l]')}; {loop} t; }})"

    return _store(*(_put(result, total(i)) for i in range(first_a)))
