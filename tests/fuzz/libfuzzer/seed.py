"""Writes a target's first inputs: seed.py TARGET FOLDER."""

import io
import re
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]


def source():
    """Each kernel of the samples and tests, after the functions and kernels that it calls."""
    for path in [*ROOT.glob("samples/**/*.tk"), *ROOT.glob("tests/**/*.tk")]:
        text = re.sub(rb"#.*\n?", b"", path.read_bytes())
        parts = re.findall(rb"(?ms)^((kernel|fn) (\w+).*?)(?=^kernel |^fn |\Z)", text)
        for kernel, word, own in parts:
            if word == b"kernel":
                called = set(re.findall(rb"(\w+)\(", kernel)) - {own}
                yield b"".join(part for part, _, name in parts if name in called) + kernel


def npy():
    for number, dtype in enumerate(["?", "i1", ">u2", "<i4", "<u8", "<f2", ">f4", "<f8"]):
        array = np.ones([(), (3,), (2, 0), (2, 3, 2)][number % 4], dtype, "CF"[number // 4])
        file = io.BytesIO()
        np.lib.format.write_array(file, array, (1 + number % 3, 0))
        yield file.getvalue()


def cache():
    for mode in range(6):
        yield bytes([mode]) + b"tkc\0\1\0\0\0" + bytes(48)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate({"source": source, "npy": npy, "cache": cache}[sys.argv[1]]()):
        (folder / f"seed-{number}").write_bytes(seed)
