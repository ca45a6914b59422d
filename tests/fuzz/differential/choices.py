"""Reductions that a short index chooses between, as it does the parts of a complex product."""

from case import Node
from expressions import formula
from themes import favour_tensor_cores, matrix_sizes


def chosen_products(g):
    favour_tensor_cores(g, 0.5)
    m, n, k = matrix_sizes(g, 3, g.budget)
    part = g.index(g.pick("2", "2", "3", "4"))
    shared = g.parameter("input", "float", [m.extent, k.extent])
    sums = [
        g.reduce(
            "sum", [own], formula("({} * {})", g.read(shared, [m, own]), g.input("float", [own, n]))
        )
        for own in g.fresh([k, k])
    ]
    test = g.pick(f"{part.name} == 0", f"{part.name} > 0", f"{part.name} % 2 == 1")
    scope = g.random.sample([m, n, part], 3)
    g.output(
        scope, g.around(Node("float", f"({test} ? {{}} : {{}})", tuple(sums)), scope, g.pick(0, 1))
    )
