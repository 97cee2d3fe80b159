"""Writes api.md from the docstrings: `python docs/write_api.py`."""

import inspect
from pathlib import Path
from typing import Any

import chanattn_kernels as ck

PAGE = Path(__file__).with_name("api.md")


def entry(thing: Any) -> str:
    signature = inspect.signature(thing)
    parameters = [
        p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name not in ("device", "dtype")
    ]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"### {thing.__name__}\n\n`{thing.__name__}{bare}`\n\n{inspect.getdoc(thing)}"


def page() -> str:
    tools = (
        "use_backend",
        "backend_for",
        "accelerate",
        "restore",
        "register_block",
        "replace_attention",
        "benchmark",
    )
    sections = [
        "# API\n\n<!-- Written by write_api.py from the docstrings. -->",
        "## Modules\n\nIn `chanattn_kernels`. Those with weights also take `device=` and `dtype=`.",
        *(entry(getattr(ck, name)) for name in sorted(ck.modules.__all__)),
        f"## Functions\n\nIn `chanattn_kernels.functional`. {inspect.getdoc(ck.functional)}",
        "`chanattn_kernels.reference` has the same functions in plain PyTorch.",
        *(entry(getattr(ck.functional, name)) for name in ck.functional.__all__),
        "## Back ends and models\n\nIn `chanattn_kernels`.",
        *(entry(getattr(ck, name)) for name in tools),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
