"""Which values of a program must be exact, because of where they go.

Neither a reciprocal nor a faster form of a built-in may reach a rounding function, a cast to an
integer or bool, a comparison, argmax's terms or a subscript. Nor may a faster form be used where
what follows would magnify its error.
"""

import re

TENSOR = re.compile(r"\b[PL]\d+\b")
ROUNDS_TO_WHOLE = re.compile(r"(floor|ceil|trunc|round)\(")
# A product may be fused with an addition, a reduction reordered, and CUDA's built-ins are inexact.
MAY_DIFFER = re.compile(r"\*|\{binders\}|\b(?!(abs|sqrt|min|max|clamp)\()\w+\(")


def is_correctly_rounded(node):
    """Whether equal operands give the evaluator's bits, if no faster form is used."""
    return bool(TENSOR.match(node.form)) or not MAY_DIFFER.search(node.form)


def parts_are_exact(node, is_exact):
    if node.rescaled:
        return False
    decides = node.kind in ("int", "bool") or ROUNDS_TO_WHOLE.match(node.form)
    return bool(is_exact or decides or node.magnifies)


def reads(node, is_exact):
    """(tensor, whether it must be exact) for each read in an expression."""
    yield from ((name, is_exact) for name in TENSOR.findall(node.form))
    for part in node.parts:
        yield from reads(part, parts_are_exact(node, is_exact))


def exact_statements(statements):
    """For each statement, whether a later one that counts needs its value to be exact."""
    used, needed, found = set(), set(), []
    for statement in reversed(statements):
        is_update = statement.form.startswith("{}")
        target = TENSOR.search((statement.parts[0] if is_update else statement).form)[0]
        found.append(target in needed)
        if not is_update:
            needed.discard(target)
        if target[0] == "P" or target in used:
            pairs = [pair for part in statement.parts for pair in reads(part, found[-1])]
            used |= {name for name, _ in pairs}
            needed |= {name for name, is_exact in pairs if is_exact}
    return found[::-1]
