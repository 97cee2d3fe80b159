"""One lane's result of an arithmetic instruction, as C in its operands a, b, c and d."""

from .datatypes import FLOATS, bits_of

ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ORDERS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
APPROXIMATE = {
    "ex2": "__builtin_exp2(a)",
    "lg2": "__builtin_log2(a)",
    "rcp": "1.0 / a",
    "sqrt": "__builtin_sqrt(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "tanh": "__builtin_tanh(a)",
    "sin": "__builtin_sin(a)",
    "cos": "__builtin_cos(a)",
}
_FOR_ANY_TYPE = {
    "mov": "a",
    "cvta": "a",
    "exch": "b",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "mad": "a * b + c",
    "neg": "-a",
    "rcp": "1 / a",
    "sqrt": "__builtin_sqrt(a)",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "selp": "c ? a : b",
    "copysign": "__builtin_copysign(b, a)",
    "prmt": "permute((u64)b << 32 | a, c)",
    "popc": "__builtin_popcountll(a)",
    "bfi": "(b & ~(((1ull << d) - 1) << c)) | (a & ((1ull << d) - 1)) << c",
}
_UNORDERED = "a != a || b != b"
_ORDERED = "a == a && b == b"


def expression(name: str, options: list[str], kind: str) -> str:
    """Raises `LookupError` for what it does not know."""
    bits, is_signed = bits_of(kind), kind[0] == "s"
    wide = "__int128" if bits == 64 else "long long" if is_signed else "u64"
    if name == "setp":
        return _comparison(options[0], kind)
    if name in ("mul", "mad") and options[:1] in (["wide"], ["hi"]):
        product = f"({'unsigned ' if bits == 64 and not is_signed else ''}{wide})a * b"
        shift = bits if options[0] == "hi" else 0
        return f"({product} >> {shift})" + (" + c" if name == "mad" else "")
    if name in ("min", "max"):
        return _extreme(name, options, kind)
    if name == "fma":
        return _fused_product(options, kind)
    if name == "div" and kind in FLOATS:
        return "a / b" if "rn" in options else "divide(a, b)"
    if name in ("div", "rem"):
        return f"b == 0 ? -1 : ({wide})a {'/' if name == 'div' else '%'} b"
    if "approx" in options:
        return APPROXIMATE[name] if kind == "f64" else f"approximate({APPROXIMATE[name]}, a)"
    if "rm" in options:
        raise KeyError(name)
    return _FOR_ANY_TYPE.get(name) or _for_type(options, kind)[name]


def _comparison(order: str, kind: str) -> str:
    if order in ("num", "nan"):
        return _ORDERED if order == "num" else _UNORDERED
    if order in ORDERS:
        return f"a {ORDERS[order]} b" + (f" && {_ORDERED}" if kind in FLOATS else "")
    return f"a {ORDERS[order.removesuffix('u')]} b || {_UNORDERED}"


def _extreme(name: str, options: list[str], kind: str) -> str:
    picked = f"a {'<' if name == 'min' else '>'} b ? a : b"
    if kind not in FLOATS:
        return picked
    if "NaN" in options:
        return f'{_UNORDERED} ? __builtin_nanf("") : {picked}'
    return f"b != b ? a : {picked}"


def _fused_product(options: list[str], kind: str) -> str:
    if "rm" in options and kind == "f32":
        exact = "((double)a * b + c)"
        below = f"__builtin_nextafterf({exact}, -__builtin_inff())"
        return f"(float){exact} > {exact} ? {below} : (float){exact}"
    return "__builtin_fma(a, b, c)" if kind == "f64" else "__builtin_fmaf(a, b, c)"


def _for_type(options: list[str], kind: str) -> dict[str, str]:
    bits, is_signed = bits_of(kind), kind[0] == "s"
    field = f"({'long long' if is_signed else 'u64'})((u64)(a >> b) << (64 - c)) >> (64 - c)"
    return {
        "abs": "__builtin_fabs(a)" if kind in FLOATS else "a < 0 ? -a : a",
        "not": "!a" if kind == "pred" else "~a",
        "shl": f"b >= {bits} ? 0 : (u64)a << b",
        "shr": f"a >> (b >= {bits} ? {bits - 1} : b)" if is_signed else f"b >= {bits} ? 0 : a >> b",
        "bfe": f"c ? {field} : 0",
        "clz": f"a ? __builtin_clzll(a) - {64 - bits} : {bits}",
        "shf": f"((u64)b << 32 | a) {'<< (c & 31) >> 32' if 'l' in options else '>> (c & 31)'}",
    }
