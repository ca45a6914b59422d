#!/usr/bin/env python3
"""Prints reserved.inc: the names that the CUDA toolkit on PATH gives a meaning.

They are every macro that nvcc sees, and all that the toolkit's own headers declare at file scope.
The C library's other functions and types are left out, since a local may safely hide them.
"""

import re
import subprocess
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

INCLUDES = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"

# No header declares these.
KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t
    char8_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq
"""

LITERALS = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""


def preprocess(*options: str) -> str:
    command = ["nvcc", "-E", "-x", "cu", "-arch=sm_90", *options, "-"]
    return subprocess.run(
        command, input=INCLUDES, capture_output=True, text=True, check=True
    ).stdout


def macros() -> list[str]:
    return re.findall(r"^#define (\w+)", preprocess("-Xcompiler", "-dD"), re.MULTILINE)


def toolkit_text(headers: str = "") -> str:
    """The preprocessed lines that come from those of the toolkit's headers that match."""
    _, *parts = re.split(r'^# \d+ "(.*)".*$', preprocess(), flags=re.MULTILINE)
    pieces = [
        (Path(path).resolve(), text) for path, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    folder = next(path.parent for path, _ in pieces if path.name == "cuda_runtime.h")
    text = "".join(
        text for path, text in pieces if folder in path.parents and re.search(headers, path.name)
    )
    return re.sub(r"^#.*", "", text, flags=re.MULTILINE)


def declared(text: str) -> Iterator[str]:
    """The names before a `(`, `{` or `;` outside all brackets but those of `extern "C" {}`."""
    tokens = re.findall(rf'extern\s*"C(?:\+\+)?"\s*\{{|{LITERALS}|\w+|\S', text)
    depth = 0
    for token, following in pairwise(tokens):
        if token in ("(", "{"):
            depth += 1
        elif token in (")", "}"):
            depth = max(depth - 1, 0)
        elif depth == 0 and following in ("(", "{", ";") and token.isidentifier():
            yield token


def reserved_names() -> list[str]:
    """Sorted, and without the names that names.c knows by their first characters."""
    names = {*KEYWORDS.split(), *macros(), *declared(toolkit_text())}
    return sorted(name for name in names if not re.match("_[_A-Z]", name))


if __name__ == "__main__":
    print("// Made by reserved.py from the CUDA toolkit's headers: `make reserved` refreshes it.")
    for line in textwrap.wrap(" ".join(reserved_names()), 97):
        print(f'"{line} "')
