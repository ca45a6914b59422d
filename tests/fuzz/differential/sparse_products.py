"""Themes for products whose tiles need different terms. Their sizes are past the budget, since
smaller ones would be left to the layouts."""

from case import Node
from expressions import formula
from themes import favour_tensor_cores


def start(g):
    favour_tensor_cores(g, 0.85)
    g.float_data = g.pick("small", "small", "normal", "special")


def length(g, least, most):
    name = g.name("S")
    unit = g.pick(1, 8, 8, 64)
    g.sizes[name] = -(-g.random.randint(least, most) // unit) * unit
    return g.index(name)


def operand(g, batch, side, k):
    return g.input("float", [*batch, *g.random.sample([side, k], 2)])


def triangles(g):
    """A range or a guard on the terms, or a mask on the results, that slopes."""
    start(g)
    batch = g.indices(g.pick(0, 0, 1), 2)
    m, n, k = (length(g, 200, 400) for _ in range(3))
    i, j, t, width = m.name, n.name, k.name, g.pick(1, 30, 64, 150)
    firsts = ["0", "0", i, f"{j} // 2", f"max({i}, {j})", f"max(0, {i} - {width})"]
    ends = [k.extent, f"{j} + 1", f"{i} + {width}", f"min({i}, {j}) + 1", f"{i} // 64 * 64 + 64"]
    first, end = g.pick(*firsts), g.pick(*ends)
    term = formula("({} * {})", operand(g, batch, m, k), operand(g, batch, n, k))
    if g.chance(0.4):
        guarded = formula(f"({first} <= {t} && {t} < {end} ? {{}} : 0)", term)
        value = g.reduce("sum", [k], guarded)
    else:
        value = g.reduce("sum", [k], term, {k: f"{first} <= {t} < min({end}, {k.extent})"})
    if g.chance(0.4):
        mask = g.pick(f"{j} <= {i}", f"abs({i} - {j}) < {width}", f"{i} // 128 == {j} // 128")
        value = formula(f"({mask} ? {{}} : {g.pick(0, 1)})", value)
    scope = [*batch, m, n]
    g.output(scope, g.around(value, scope, g.pick(0, 0, 1)))


def experts(g):
    """Rows that choose a matrix by offsets or by a table, or that matrix's gradient."""
    start(g)
    t, n, k = length(g, 300, 700), length(g, 130, 260), length(g, 130, 260)
    e = g.index(g.pick("1", "3", "6"))
    offsets = g.pick("offsets", "offsets", "subscripts")  # the second are in no order
    by_offsets, is_gradient = g.chance(0.6), g.chance(0.4)
    if by_offsets:
        table = g.subscripts_into(t.extent, [f"{e.extent} + 1"], offsets).name
    else:
        key = g.read(g.subscripts_into(e.extent, [t.extent]), [t])
    row = g.read(g.subscripts_into(t.extent, [t.extent]), [t]) if g.chance(0.3) else t
    x = g.read(g.parameter("input", "float", [t.extent, k.extent]), [row, k])
    if is_gradient:
        term = formula("({} * {})", operand(g, [], n, t), x)
        if by_offsets:
            ranges = {t: f"{table}[{e.name} + 0] <= {t.name} < {table}[{e.name} + 1]"}
            value = g.reduce("sum", [t], term, ranges)
        else:
            value = g.reduce("sum", [t], formula(f"({{}} == {e.name} ? {{}} : 0)", key, term))
        g.output([e, n, k], value)
        return
    if by_offsets:
        f = g.index(e.extent)
        passed = Node("bool", f"({table}[{f.name} + 0] <= {t.name})")
        key = g.reduce("sum", [f], passed, {f: f"1 <= {f.name} < {e.extent}"})
        if g.chance(0.3):  # each segment names its matrix
            key = g.read(g.subscripts_into(e.extent, [e.extent]), [key])
    matrix = g.random.sample([n, k], 2)
    weights = g.parameter("input", "float", [e.extent, *(each.extent for each in matrix)])
    value = g.reduce("sum", [k], formula("({} * {})", x, g.read(weights, [key, *matrix])))
    g.output([t, n], g.around(value, [t, n], g.pick(0, 0, 1)))
