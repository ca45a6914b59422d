"""Themes for values that blocks, batches, rows or windows of a tensor share."""

from dataclasses import replace

from case import Node
from expressions import formula
from ranks import fixed, ranked

POINTS_FOR_TOTALS = 12  # budgets; a block keeps totals only if it has several long rows


def scaled_blocks(g):
    """A reduction of each block, along rows, down columns or both, and a map that may transpose."""
    sides = [g.pick(2, 8, 16, 32, 32, 48, 128), g.pick(1, 1, 1, 8, 32)]
    g.random.shuffle(sides)
    blocks = g.indices(2, max(g.budget / sides[0] / sides[1], 4))
    members = [g.index(str(side)) for side in sides]
    whole = [g.index(f"{side} * {it.extent}") for side, it in zip(sides, blocks, strict=True)]
    source = g.parameter("input", "float", [each.extent for each in whole])
    places = [f"{b.name} * {m.extent} + {m.name}" for b, m in zip(blocks, members, strict=True)]
    order, turn = g.pick(1, -1), g.pick(1, -1)
    top = g.reduce(g.pick("max", "min"), members, g.read(source, places))
    shared = g.pick(g.let, g.output)(blocks[::turn], top)
    at = [f"{each.name} // {side}" for each, side in zip(whole, sides, strict=True)]
    its_share = replace(g.read(shared, at[::turn]), rounds=True)
    value = formula("({} - {})", g.read(source, whole), g.cast("f32", its_share))
    g.output(whole[::order], g.around(value, whole, g.pick(0, 1)))


def batch_totals(g):
    """A map or a norm, beside reductions of its data or its result for each value of one row."""
    g.dynamic_shares = (0, 0, 0, 0.5)
    column, batch = g.index(g.size(1200, least=64)), g.index(g.size(40, least=2))
    most = POINTS_FOR_TOTALS * g.room([column, batch]) + 8
    rest = g.index(g.size(most, least=most * 0.9))
    scope = [*g.pick([batch, rest], [rest, batch]), column]
    value = data = g.input("float", scope)
    if g.chance(0.5):
        inner = g.fresh([column])
        top = g.reduce("max", inner, g.read(g.tensors[-1], [*scope[:-1], *inner]))
        value = formula("({} - {})", value, top)
    result = g.read(g.output(scope, value, type="f32"), scope)
    for _ in range(g.pick(1, 1, 2)):
        kept = g.pick([batch, column], [batch, column], [batch], [column])
        term = g.pick(data, formula("max({}, {})", data, result))
        reduced = [each for each in scope if each not in kept]
        g.output(kept, g.reduce(g.pick("sum", "max", "min"), reduced, term))


def moved_statistics(g):
    """A let with a statistic of each row, which is read flattened, as in beam search."""
    batch, beam, column = g.indices(3, g.budget / 16)
    scope, inner = [batch, beam, column], g.fresh([column])
    source = g.parameter("input", "int", [each.extent for each in scope], type="i16")
    top = g.reduce(g.pick("max", "sum"), inner, g.read(source, [batch, beam, *inner]))
    centred = g.let(scope, Node("int", "({} - {})", (g.read(source, scope), top)))
    flat, ranks = g.index(f"{beam.extent} * {column.extent}"), g.index(g.pick("2", "5"))
    term = g.read(centred, [batch, *(f"{flat.name} {op} {column.extent}" for op in ("//", "%"))])
    g.output([batch, ranks], ranked("argmax", [(flat.name, flat.extent)], term, fixed(ranks.name)))


def folded_edges(g):
    """A window over channels, whose image's edges are repeated, reflected or wrapped."""
    tap, step = g.index(g.pick("2", "3", "5")), g.pick(1, 1, 2)
    place, channel, feature = g.indices(3, g.budget / 5)
    length = f"({step} * {place.extent})"
    image = g.parameter("input", "float", [length, channel.extent])
    at = f"({step} * {place.name} {g.pick('+', '-')} {tap.name} - {g.pick(0, 1, 2)})"
    folded = g.pick(
        f"clamp({at}, 0, {length} - 1)", f"{at} % {length}", f"min(abs{at}, {length} - 1)"
    )
    weight = g.input("float", [feature, tap, channel])
    term = formula("({} * {})", g.read(image, [folded, channel]), weight)
    g.output([place, feature], g.reduce("sum", [tap, channel], term))


def picked_rows(g):
    """An update of whole narrow rows, most of which at most one point picks."""
    feature = g.index(g.size(200, least=64))
    points = g.indices(g.pick(1, 1, 2), g.room([feature]))
    rows = g.index(g.size(2 * g.room([feature]), least=g.room([feature])))
    type_ = g.pick("bf16", "f16")
    if g.chance(0.2):
        target = g.parameter("inout", "float", [rows.extent, feature.extent], type=type_)
    else:
        target = g.output([rows, feature], Node("float", g.pick("0.0", "1.5")), type=type_)
    scope = [*points, *g.fresh([feature])]
    place = g.read(g.subscripts_into(rows.extent, [each.extent for each in points]), points)
    condition = g.input("bool", points) if g.chance(0.3) else None
    value = g.input("float", g.pick(scope, scope[1:]))
    g.update(
        target, [place, scope[-1]], g.pick("+=", "+=", "max=", "min="), value, scope, condition
    )
