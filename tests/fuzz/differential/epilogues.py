"""Products whose results are reduced, and products of f64."""

from expressions import formula
from themes import favour_tensor_cores, operand


def product(g, batch, m, n, k):
    left, right = operand(g, batch, m, k), operand(g, g.pick(batch, []), k, n)
    return g.reduce("sum", [k], formula("({} * {})", left, right))


def reduced_products(g):
    favour_tensor_cores(g, 1)
    batch = g.indices(g.pick(0, 0, 1), 2)
    m, k = g.index(g.size(300, least=100)), g.index(g.size(80, least=24, multiple=g.pick(1, 8, 8)))
    n = g.index(g.pick(g.size(130, least=16), g.size(400, least=260)))
    term = g.around(product(g, batch, m, n, k), [*batch, m, n], g.pick(0, 1, 1))
    name = g.pick("max", "min", "sum", "argmax", "argmin")
    g.output([*batch, m], g.reduce(name, [n], term))


def f64_products(g):
    g.float_type, g.mixed_types = "f64", False
    batch = g.indices(g.pick(0, 0, 1), 2)
    m, n, k = (g.index(g.size(120, least=16, multiple=g.pick(1, 2))) for _ in range(3))
    scope = [*batch, m, n]
    g.output(scope, g.around(product(g, batch, m, n, k), scope, g.pick(0, 1)))
