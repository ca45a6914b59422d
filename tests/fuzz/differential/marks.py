"""A theme for lets that start as a constant, are scattered into, and are read by one map."""

from case import Node
from expressions import formula
from themes import random_update


def scatter_into(g, table, batch, cells):
    rows = g.fresh(batch)
    item = g.index(g.size(min(g.room(rows), g.pick(20, 600, 9000))))
    scope = [*rows, item]
    places = [g.read(g.subscripts_into(c.extent, [i.extent for i in scope]), scope) for c in cells]
    condition = g.expression("bool", scope, 1) if g.chance(0.4) else None
    if g.chance(0.3):  # values that meet are equal
        operator, value = "=", Node("int", "7")
    else:
        operator, value = g.pick("+=", "+=", "max=", "min="), g.input(table.kind, scope)
    g.update(table, [*rows, *places], operator, value, scope, condition)


def marks(g):
    batch = g.indices(g.pick(0, 1, 1, 1, 2), 4)
    cells = g.indices(g.pick(1, 1, 1, 2), g.room(batch))
    tables = []
    for _ in range(g.pick(1, 1, 2, 3)):
        type_ = g.pick("i32", "i64", "f32", "f32", "f64")
        start = g.cast(type_, Node("int", g.pick("0", "0", "3")))
        tables.append(g.let(g.fresh([*batch, *cells]), start))
    for table in [*tables, *[g.pick(*tables)] * g.chance(0.4)]:
        if g.chance(0.8):
            scatter_into(g, table, batch, cells)
        else:
            random_update(g, table, [g.index(g.size(300)), *g.fresh(batch)])
    scope = g.fresh([*batch, *cells])
    value = g.input("float", scope)
    for table in tables:
        value = formula("({} + {})", value, g.read(table, scope))
    g.output(scope, g.around(value, scope, g.pick(0, 1)))
