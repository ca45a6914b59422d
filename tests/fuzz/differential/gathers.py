"""Themes for places that many features share, reductions by keys, rolls, lags and ragged scans.

Sizes that are left to run time count as large, so even a small program takes these paths.
"""

from dataclasses import replace

from case import Node
from expressions import formula
from irregular import row_ranges
from themes import ZERO


def planes(g):
    """Gathers and scatters at a few corners, with the features first or last."""
    g.dynamic_shares = (1, 1, 0.5, 0)
    kind, corner = g.pick("float", "float", "int"), g.index(g.pick("2", "4", "9", "12"))
    c = g.index(g.pick("3", "8", "12", g.size(40)))
    n, cells = g.index(g.size(g.room([c, corner]))), g.size(60)
    first = g.chance(0.7)

    def at(place):
        return [c, place] if first else [place, c]

    if g.chance(0.3):
        form = f"i32(clamp(floor({n.name} * 0.37) + {corner.name}, 0, {cells} - 1))"
        place = Node("int", form)
    else:
        table = g.read(g.subscripts_into(cells, [n.extent]), [n])
        place = Node("int", f"({{}} + {corner.name}) % ({cells})", (table,))
    whole = at(g.index(cells))
    if g.chance(0.4):
        target = g.output(whole, g.input(kind, whole), type=None)
        value = formula("({} * {})", g.input(kind, at(n)), g.input(kind, [n, corner]), kind=kind)
        g.update(target, at(place), g.pick("+=", "+=", "max="), value, [c, n, corner])
        return
    source = g.parameter("input", kind, [each.extent for each in whole])
    term = formula("({} * {})", g.read(source, at(place)), g.input(kind, [n, corner]), kind=kind)
    scope, inner = ([n], [c, corner]) if g.chance(0.25) else (at(n), [corner])
    g.output(
        scope, g.around(g.reduce(g.pick("sum", "sum", "max"), inner, term), scope, g.pick(0, 1))
    )


def keyed_reductions(g):
    """Terms that count only for the row that their key names, or only if a key names them."""
    g.dynamic_shares = (1, 1, 1, 0.5)
    kind, features = g.pick("float", "int"), g.indices(g.pick(0, 0, 1), 12)
    row = g.index(g.size(40))
    terms = g.indices(g.pick(1, 2, 2), g.room([row, *features]))
    keyed, named = (terms, row) if g.chance(0.7) else ([row], terms[-1])
    key = g.read(g.subscripts_into(named.extent, [each.extent for each in keyed]), keyed)
    test = Node("bool", f"({{}} == {named.name} + {g.pick(0, 0, 1, -2)})", (key,))
    if g.chance(0.3):
        test = Node("bool", "({} && {})", (test, g.input("bool", terms[:1])))
    term = g.input(kind, [*terms, *features] if g.chance(0.7) else [row, terms[0]])
    if g.chance(0.3):
        value = g.reduce(g.pick("sum", "any"), terms, test)
    elif kind == "float" and g.chance(0.6):
        value = g.reduce("max", terms, Node(kind, "({} ? {} : -inf)", (test, term)))
    else:
        value = g.reduce("sum", terms, Node(kind, "({} ? {} : 0)", (test, term)))
    g.output([row, *features], g.around(value, [row, *features], g.pick(0, 1)))


def rolls(g):
    """A product that is read rolled along one of its rows, or both."""
    m, n, k = g.indices(3, g.budget)
    term = formula("({} * {})", g.input("float", [m, k]), g.input("float", [k, n]))
    product, scope = g.let([m, n], g.reduce(g.pick("sum", "max"), [k], term)), g.fresh([m, n])
    rolled = [
        f"({each.name} + {g.pick(1, -3, 70)}) % ({each.extent})" if g.chance(0.7) else each
        for each in scope
    ]
    g.output(scope, g.around(g.read(product, rolled), scope, g.pick(0, 1)))


def lags(g):
    """A long reduction at a few displacements of one operand, as in a cost volume."""
    g.dynamic_shares = (1, 0.5, 0)
    lag = g.index(g.pick("2", "5", "9"))
    c, j = g.indices(2, g.room([lag]))
    moved = g.read(
        g.parameter("input", "float", [c.extent, j.extent]),
        [c, f"{j.name} {g.pick('+', '-')} {lag.name} + {g.pick(0, -2)}"],
    )
    padded = Node("float", "pad({}, 0)", (replace(moved, kind="fixed"),))
    total = g.reduce(
        g.pick("sum", "max"), [c], formula("({} * {})", g.input("float", [c, j]), padded)
    )
    scope = g.pick([lag, j], [j, lag])
    g.output(scope, g.around(total, scope, g.pick(0, 1)))


def running_in_ragged_rows(g):
    """Running values that start with each row, in a store or in a reduction's terms."""
    kind, features = g.pick("float", "int"), g.indices(g.pick(0, 0, 1), g.pick(3, 16, 140))
    terms = g.size(g.pick(1, 2) * g.room(features) ** 0.5, least=40)
    row, p, q = g.index(g.size(g.pick(2, 8, 70))), g.index(terms), g.index(terms)
    whole = row_ranges(g, row, terms)(row, p)
    so_far = f"{whole.split(' <= ')[0]} <= {q.name} {g.pick('<', '<=')} {p.name}"
    step = g.input(kind, [q, *features] if g.chance(0.5) else [q])
    running = g.reduce(g.pick("sum", "sum", "max", "min"), [q], step, {q: so_far})
    if g.chance(0.3):
        running = Node(kind, "({} ? {} : 0)", (g.input("bool", [p]), running))
    term = formula("({} + {})", running, g.input(kind, [p, *features]), kind=kind)
    if g.chance(0.3):
        term = g.read(g.let([row, p, *features], term), [row, p, *features])
    if g.chance(0.6):
        g.output([row, *features], g.reduce(g.pick("sum", "max"), [p], term, {p: whole}))
        return
    places = g.fresh([p, *features])
    target = g.output(places, g.cast(g.any_type(kind), ZERO), type=None)
    g.update(target, [p, *features], "max=", term, [row, p, *features])
    update = g.statements.pop()
    binders = tuple((name, whole if name == p.name else end) for name, end in update.binders)
    g.statements.append(replace(update, binders=binders))
