"""PTX's types, and the C types that hold them."""

FLOATS = {"f16": "float", "bf16": "float", "tf32": "float", "f32": "float", "f64": "double"}
INTEGERS = {
    f"{kind}{bits}": f"{'signed' if kind == 's' else 'unsigned'} {name}"
    for kind in "sub"
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long"))
}
TYPES = {**FLOATS, **INTEGERS, "pred": "_Bool"}
PAIRS = {f"{kind}x2": kind for kind in ("f16", "bf16", "f32", "s16", "u16")}


def bits_of(kind: str) -> int:
    if kind in PAIRS:
        return 2 * bits_of(PAIRS[kind])
    return 32 if kind == "pred" else int(kind.lstrip("subft"))


def split_mnemonic(mnemonic: str) -> tuple[str, list[str], list[str]]:
    """Its name, its types and its other modifiers."""
    name, *parts = mnemonic.split(".")
    kinds = [part for part in parts if part in TYPES or part in PAIRS]
    return name, kinds, [part for part in parts if part not in kinds]
