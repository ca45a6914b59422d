"""Cases that are rows of a kernel, its sizes, and words of its plan."""

import pytest


def cases(rows):
    return pytest.mark.parametrize(
        ("kernel", "sizes", "words"), rows, ids=[f"{k} {s}" for k, s, _ in rows]
    )
