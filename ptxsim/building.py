"""Builds the machine and the instructions' handlers, and keeps them in the user's cache folder.

Files are named by their content and appear by a rename, so processes can build side by side.
"""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

_SOURCES = Path(__file__).with_name("csrc")
_FLAGS = ("-O3", "-march=native", "-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fPIC")
_handler_addresses: dict[str, int] = {}


@functools.cache
def machine() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_build("c++", "c++", '#include "machine.cpp"')))
    library.run.restype = ctypes.c_char_p
    return library


def handlers(bodies: Collection[str]) -> list[int]:
    """Their addresses. Each is compiled once, in a batch with the others that were new with it."""
    links = {body: _folder() / _digest(body) for body in bodies if body not in _handler_addresses}
    if new := {body: link for body, link in links.items() if not link.exists()}:
        functions = [f"void {link.name}(u64 **r, u32 mask) {{ {b} }}" for b, link in new.items()]
        library = _build("cc", "c", "\n".join(['#include "handlers.h"', *functions]))
        with tempfile.TemporaryDirectory(dir=_folder()) as drafts:
            for link in new.values():
                draft = Path(drafts, link.name)
                draft.symlink_to(library.name)
                draft.replace(link)
    for body, link in links.items():
        function = ctypes.CDLL(str(link.resolve()))[link.name]
        _handler_addresses[body] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return [_handler_addresses[body] for body in bodies]


@functools.cache
def _folder() -> Path:
    """One for each compiler and CPU, since machines may share a home folder."""
    macros = subprocess.check_output(["cc", *_FLAGS, "-dM", "-E", "-xc", os.devnull], text=True)
    sources = [path.read_text() for path in sorted(_SOURCES.iterdir())]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "ptxsim" / _digest(*_FLAGS, *sorted(macros.splitlines()), *sources)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(*texts: str) -> str:
    return "h" + hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]


def _build(compiler: str, language: str, source: str) -> Path:
    library = _folder() / f"{_digest(source)}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=_folder()) as drafts:
            draft = Path(drafts, library.name)
            command = [compiler, *_FLAGS, "-shared", f"-iquote{_SOURCES}", f"-x{language}", "-"]
            subprocess.run([*command, "-lm", "-o", draft], input=source, text=True, check=True)
            draft.replace(library)
    return library
