"""Makes a failing case smaller, one step at a time, for as long as it fails in the same way."""

import time
from dataclasses import replace

from case import Node

SIMPLEST = {"bool": "true", "int": "1", "float": "1.0"}
PLAIN_TYPES = {"bool": "bool", "int": "i32", "float": "f32"}


def with_item(items, at, *new):
    return (*items[:at], *new, *items[at + 1 :])


def smaller_nodes(node):
    if node.kind in SIMPLEST and node.form != SIMPLEST[node.kind]:
        inside = [each for each in node.walk() if each.kind == node.kind and each is not node]
        for each in [Node(node.kind, SIMPLEST[node.kind]), *inside[:3]]:
            yield replace(each, terms=node.terms, narrowed=node.narrowed)
    for at, part in enumerate(node.parts):
        for smaller in smaller_nodes(part):
            yield replace(node, parts=with_item(node.parts, at, smaller))


def smaller_cases(case):
    """Many are no longer valid programs, which the checker says at once."""
    if case.renamed:
        yield replace(case, renamed={})
    for at in reversed(range(len(case.statements))):
        yield replace(case, statements=with_item(case.statements, at))
    for field in ("statements", "functions"):
        nodes = getattr(case, field)
        for at, node in enumerate(nodes):
            for smaller in smaller_nodes(node):
                yield replace(case, **{field: with_item(nodes, at, smaller)})
    for size in case.used_sizes():
        value = case.sizes[size]
        if size in case.dynamic:
            yield replace(case, dynamic=case.dynamic - {size})
        for smaller in sorted({2, value // 8, value // 2}):
            if 1 < smaller < value:
                yield replace(case, sizes={**case.sizes, size: smaller})
    for tensor in case.parameters():
        changes = [{"layout": "dense"}, {"type": PLAIN_TYPES[tensor.kind], "declared": ""}]
        changes += [{"data": "small"}] * (tensor.limit == "0")
        for plainer in [replace(tensor, **change) for change in changes]:
            if plainer != tensor:
                at = case.tensors.index(tensor)
                yield replace(case, tensors=with_item(case.tensors, at, plainer))


def shrink(case, outcome, run, seconds):
    """After a step that works, it goes on from the same place in the list of steps."""
    deadline = time.monotonic() + seconds
    steps, at, tried = list(smaller_cases(case)), 0, 0
    while tried < len(steps) and time.monotonic() < deadline:
        at %= len(steps)
        candidate = steps[at]
        result = run(candidate)
        if result.verdict == outcome.verdict:
            case, outcome, steps, tried = candidate, result, list(smaller_cases(candidate)), 0
        else:
            at, tried = at + 1, tried + 1
    return case, outcome
