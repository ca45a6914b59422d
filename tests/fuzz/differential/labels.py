"""A theme for the gradient of a loss: long rows, each with a label that picks out one element."""

from expressions import formula


def labelled_rows(g):
    most = g.pick(9000, 90000, 90000)
    rows, column = g.index(g.size(3)), g.index(g.size(most, least=most / 2))
    role = g.pick("input", "inout")
    x = g.parameter(role, "float", [rows.extent, column.extent])
    labels = g.subscripts_into(column.extent, [rows.extent])
    row, k = g.fresh([rows, column])
    top = g.let([row], g.reduce("max", [k], g.read(x, [row, k])))
    row, k = g.fresh([rows, column])
    weight = formula("exp({} - {})", g.read(x, [row, k]), g.read(top, [row]))
    total = g.reduce("sum", [k], weight)
    lse = g.let([row], formula("({} + log({}))", g.read(top, [row]), total))
    if g.chance(0.7):
        [row] = g.fresh([rows])
        chosen = g.read(x, [row, g.read(labels, [row])])
        g.output([row], formula("({} - {})", g.read(lse, [row]), chosen))
    row, k = scope = g.fresh([rows, column])
    label = g.read(labels, [row])
    value = formula("exp({} - {})", g.read(x, scope), g.read(lse, [row]))
    value = formula(f"({{}} - ({k.name} == {{}} ? 1 : 0))", value, label)
    if g.chance(0.5):
        value = formula("({} % 2 == 0 ? 0 : {})", label, value)
    if role == "inout":
        g.define(x, scope, value)
    else:
        g.output(scope, value)
